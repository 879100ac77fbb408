#pragma once

/// Marks what the shared library exports. Everything else in it is hidden.
#define TB_API __attribute__((visibility("default")))

namespace tensorbus {

/// The release of the library that is running, such as "0.1.0".
TB_API const char* version() noexcept;

}  // namespace tensorbus
