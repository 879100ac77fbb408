/* OpenSHMEM's profiling interface: every routine again, with a p before its name. */
#pragma once

#include "detail/constants.h"
#include "detail/families.h"

#define TB_SHMEM_NAME(name) p##name
#include "detail/routines.h"
