#pragma once

#include "ucx/module.hpp"

namespace tensorbus::ucx {

[[nodiscard]] std::unique_ptr<Worker> create_worker(const std::string& interface);

}  // namespace tensorbus::ucx
