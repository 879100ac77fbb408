/* The place that older programs expect. */
#include "../pshmem.h"
