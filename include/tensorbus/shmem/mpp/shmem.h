/* The place that older programs expect. */
#include "../shmem.h"
