/* OpenSHMEM 1.5, on tensorbus's groups. detail/routines.h lists the routines. */
#pragma once

#include "detail/constants.h"
#include "detail/families.h"

#define TB_SHMEM_NAME(name) name
#include "detail/routines.h"

#if defined(__cplusplus)
#include "detail/overloads.h"
#elif defined(__STDC_VERSION__) && __STDC_VERSION__ >= 201112L
#include "detail/generics.h"
#endif
