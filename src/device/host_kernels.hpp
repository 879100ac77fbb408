// The kernel half of the host's table.
#pragma once

#include <tensorbus/plugin.h>

namespace tensorbus {

void describe_host_kernels(tb_device_properties* properties);
void add_host_kernel_entries(tb_plugin& table);

}  // namespace tensorbus
