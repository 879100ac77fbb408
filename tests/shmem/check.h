/* What the OpenSHMEM test programs share. Each runs on any number of PEs from 2 up. */
#pragma once

#include <shmem.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(condition) ((condition) ? (void)0 : check_failed(__FILE__, __LINE__, #condition))
#define ME shmem_my_pe()
#define PES shmem_n_pes()
#define NEXT ((ME + 1) % PES)
#define PREVIOUS ((ME + PES - 1) % PES)
#define IS_LOCAL(pe) (shmem_team_translate_pe(SHMEM_TEAM_WORLD, pe, SHMEM_TEAM_SHARED) >= 0)
#define MOST_PES 8

static inline void check_failed(const char* file, int line, const char* condition) {
  fprintf(stderr, "%s:%d: PE %d: %s is false\n", file, line, ME, condition);
  shmem_global_exit(2);
}
