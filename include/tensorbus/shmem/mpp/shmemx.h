/* The place that older programs expect. */
#include "../shmemx.h"
