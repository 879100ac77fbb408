// The calls that a kernel makes on a group, for nvcc, NVRTC, HIP and the kernel dialect. They need
// C++17, no other header and no linking. See docs/group-kernels.md.
//
//   __global__ void exchange(gpu::Team team, int* destination, const int* source, int count) {
//     __shared__ gpu::Context context;
//     context.create(team);
//     gpu::all_to_all(context, destination, source, count);
//     context.destroy();
//   }
//
// A fault never traps. The call returns false, as do this rank's later ones, and the host's
// Group::check throws.
#pragma once

#include <tensorbus/device/all_reduce.cuh>
#include <tensorbus/device/atomics.cuh>
#include <tensorbus/device/collectives.cuh>
#include <tensorbus/device/context.cuh>
#include <tensorbus/device/signals.cuh>
#include <tensorbus/device/transfers.cuh>
