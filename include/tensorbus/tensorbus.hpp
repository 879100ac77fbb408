#pragma once

// IWYU pragma: begin_exports
#include <tensorbus/api.hpp>
#include <tensorbus/bus.hpp>
#include <tensorbus/channel.hpp>
#include <tensorbus/device.hpp>
#include <tensorbus/dlpack.hpp>
#include <tensorbus/dtype.hpp>
#include <tensorbus/error.hpp>
#include <tensorbus/fastdeploy.hpp>
#include <tensorbus/group.hpp>
#include <tensorbus/kernel.hpp>
#include <tensorbus/layout.hpp>
#include <tensorbus/plan.hpp>
#include <tensorbus/remote.hpp>
#include <tensorbus/reshard.hpp>
#include <tensorbus/snapshot.hpp>
#include <tensorbus/tensor.hpp>
#include <tensorbus/token_queue.hpp>
#include <tensorbus/tokens.hpp>
#include <tensorbus/usage.hpp>
#include <tensorbus/wait.hpp>
// IWYU pragma: end_exports
