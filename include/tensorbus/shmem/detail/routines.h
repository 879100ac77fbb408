/* Declares every routine, under the name that TB_SHMEM_NAME(name) makes of its own. shmem.h and
 * pshmem.h each include it once. */

#define TB_SHMEM_DECLARE(result, name, generic, element, parameters, arguments) \
  result TB_SHMEM_NAME(shmem##name) parameters;
#define TB_SHMEM_DECLARE_WITH_CONTEXT(result, name, generic, element, parameters, arguments) \
  result TB_SHMEM_NAME(shmem##name) parameters;                                              \
  result TB_SHMEM_NAME(shmem_ctx##name)(shmem_ctx_t ctx, TB_SHMEM_UNPACK parameters);

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

void TB_SHMEM_NAME(shmem_init)(void);
int TB_SHMEM_NAME(shmem_init_thread)(int requested, int* provided);
void TB_SHMEM_NAME(shmem_query_thread)(int* provided);
void TB_SHMEM_NAME(shmem_query_initialized)(int* initialized);
void TB_SHMEM_NAME(shmem_finalize)(void);
__attribute__((__noreturn__)) void TB_SHMEM_NAME(shmem_global_exit)(int status);
int TB_SHMEM_NAME(shmem_my_pe)(void);
int TB_SHMEM_NAME(shmem_n_pes)(void);
int TB_SHMEM_NAME(shmem_pe_accessible)(int pe);
void TB_SHMEM_NAME(shmem_info_get_version)(int* major_version, int* minor_version);
void TB_SHMEM_NAME(shmem_info_get_name)(char* name);
void TB_SHMEM_NAME(shmem_pcontrol)(int level, ...);

void* TB_SHMEM_NAME(shmem_malloc)(size_t bytes);
void* TB_SHMEM_NAME(shmem_malloc_with_hints)(size_t bytes, long hints);
void* TB_SHMEM_NAME(shmem_calloc)(size_t count, size_t bytes);
void* TB_SHMEM_NAME(shmem_align)(size_t alignment, size_t bytes);
void* TB_SHMEM_NAME(shmem_realloc)(void* ptr, size_t bytes);
void TB_SHMEM_NAME(shmem_free)(void* ptr);
int TB_SHMEM_NAME(shmem_addr_accessible)(const void* addr, int pe);
void* TB_SHMEM_NAME(shmem_ptr)(const void* dest, int pe);
void* TB_SHMEM_NAME(shmem_team_ptr)(shmem_team_t team, const void* dest, int pe);

int TB_SHMEM_NAME(shmem_team_my_pe)(shmem_team_t team);
int TB_SHMEM_NAME(shmem_team_n_pes)(shmem_team_t team);
int TB_SHMEM_NAME(shmem_team_get_config)(shmem_team_t team, long config_mask,
                                         shmem_team_config_t* config);
int TB_SHMEM_NAME(shmem_team_translate_pe)(shmem_team_t src_team, int src_pe,
                                           shmem_team_t dest_team);
int TB_SHMEM_NAME(shmem_team_split_strided)(shmem_team_t parent_team, int pe_start, int pe_stride,
                                            int pe_size, const shmem_team_config_t* config,
                                            long config_mask, shmem_team_t* new_team);
int TB_SHMEM_NAME(shmem_team_split_2d)(shmem_team_t parent_team, int xrange,
                                       const shmem_team_config_t* xaxis_config, long xaxis_mask,
                                       shmem_team_t* xaxis_team,
                                       const shmem_team_config_t* yaxis_config, long yaxis_mask,
                                       shmem_team_t* yaxis_team);
void TB_SHMEM_NAME(shmem_team_destroy)(shmem_team_t team);

int TB_SHMEM_NAME(shmem_ctx_create)(long options, shmem_ctx_t* ctx);
int TB_SHMEM_NAME(shmem_team_create_ctx)(shmem_team_t team, long options, shmem_ctx_t* ctx);
void TB_SHMEM_NAME(shmem_ctx_destroy)(shmem_ctx_t ctx);
int TB_SHMEM_NAME(shmem_ctx_get_team)(shmem_ctx_t ctx, shmem_team_t* team);

void TB_SHMEM_NAME(shmem_fence)(void);
void TB_SHMEM_NAME(shmem_ctx_fence)(shmem_ctx_t ctx);
void TB_SHMEM_NAME(shmem_quiet)(void);
void TB_SHMEM_NAME(shmem_ctx_quiet)(shmem_ctx_t ctx);
void TB_SHMEM_NAME(shmem_barrier_all)(void);
void TB_SHMEM_NAME(shmem_sync_all)(void);
int TB_SHMEM_NAME(shmem_team_sync)(shmem_team_t team);

uint64_t TB_SHMEM_NAME(shmem_signal_fetch)(const uint64_t* sig_addr);
uint64_t TB_SHMEM_NAME(shmem_signal_wait_until)(uint64_t* sig_addr, int cmp, uint64_t cmp_value);
void TB_SHMEM_NAME(shmem_set_lock)(long* lock);
int TB_SHMEM_NAME(shmem_test_lock)(long* lock);
void TB_SHMEM_NAME(shmem_clear_lock)(long* lock);

TB_SHMEM_TYPED_ROUTINES(TB_SHMEM_DECLARE, TB_SHMEM_DECLARE_WITH_CONTEXT)

/* The standard has deprecated the rest. */
void TB_SHMEM_NAME(start_pes)(int npes);
int TB_SHMEM_NAME(_my_pe)(void);
int TB_SHMEM_NAME(_num_pes)(void);
void* TB_SHMEM_NAME(shmalloc)(size_t bytes);
void* TB_SHMEM_NAME(shmemalign)(size_t alignment, size_t bytes);
void* TB_SHMEM_NAME(shrealloc)(void* ptr, size_t bytes);
void TB_SHMEM_NAME(shfree)(void* ptr);
void TB_SHMEM_NAME(shmem_barrier)(TB_SHMEM_SET_PARAMETERS, long* p_sync);
void TB_SHMEM_NAME(shmem_sync)(TB_SHMEM_SET_PARAMETERS, long* p_sync);
void TB_SHMEM_NAME(shmem_set_cache_inv)(void);
void TB_SHMEM_NAME(shmem_clear_cache_inv)(void);
void TB_SHMEM_NAME(shmem_udcflush)(void);
void TB_SHMEM_NAME(shmem_set_cache_line_inv)(void* dest);
void TB_SHMEM_NAME(shmem_clear_cache_line_inv)(void* dest);
void TB_SHMEM_NAME(shmem_udcflush_line)(void* dest);
#ifndef __cplusplus /* where they are overloads */
TB_SHMEM_LONG_ROUTINES(TB_SHMEM_DECLARE)
#endif

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#undef TB_SHMEM_DECLARE
#undef TB_SHMEM_DECLARE_WITH_CONTEXT
#undef TB_SHMEM_NAME
