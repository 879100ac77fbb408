/* What tensorbus adds to OpenSHMEM. */
#pragma once

#include "detail/extensions.h"
#include "shmem.h"
