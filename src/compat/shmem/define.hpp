#pragma once

#include <tensorbus/shmem/pshmem.h>

#include <tensorbus/api.hpp>

/// Starts a routine's definition, under its profiling name. The standard's name is a weak alias,
/// so a tool can replace it. No routine calls another by either name.
#define TB_SHMEM_DEFINE(result, name, parameters)                                   \
  extern "C" TB_API result name parameters __attribute__((weak, alias("p" #name))); \
  extern "C" TB_API result p##name parameters

/// The standard's name of the routine that is being defined.
#define TB_SHMEM_THIS (&__func__[1])
