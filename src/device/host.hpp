#pragma once

#include <tensorbus/plugin.h>

namespace tensorbus {

/// The host, as a plugin. Its work is done by the time that a call returns.
[[nodiscard]] const tb_plugin& host_plugin() noexcept;

}  // namespace tensorbus
