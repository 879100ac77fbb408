// The standard's environment variables.
#pragma once

#include <string_view>

namespace tensorbus::shmem {

/// Throws if one has a value that the standard does not allow.
void check_environment();
/// What SHMEM_VERSION and SHMEM_INFO ask for.
void print_introduction();
/// Prints the line if SHMEM_DEBUG is set.
void debug(int pe, std::string_view line);

}  // namespace tensorbus::shmem
