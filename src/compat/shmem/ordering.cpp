// The routines that order and complete operations. Only the processor has any left to order.
#include <atomic>

#include "compat/shmem/access.hpp"
#include "compat/shmem/define.hpp"
#include "compat/shmem/job.hpp"

namespace tensorbus::shmem {
namespace {

void fence() noexcept { std::atomic_thread_fence(std::memory_order_release); }
void quiet() noexcept { std::atomic_thread_fence(std::memory_order_seq_cst); }

}  // namespace

TB_SHMEM_DEFINE(void, shmem_fence, ()) { fence(); }
TB_SHMEM_DEFINE(void, shmem_ctx_fence, (shmem_ctx_t)) { fence(); }
TB_SHMEM_DEFINE(void, shmem_quiet, ()) { quiet(); }
TB_SHMEM_DEFINE(void, shmem_ctx_quiet, (shmem_ctx_t)) { quiet(); }

TB_SHMEM_DEFINE(void, shmem_ctx_destroy, (shmem_ctx_t ctx)) {
  if (ctx == SHMEM_CTX_DEFAULT) end_job(TB_SHMEM_THIS, "the default context cannot be destroyed");
  quiet();
}

TB_SHMEM_DEFINE(std::uint64_t, shmem_signal_fetch, (const std::uint64_t* sig_addr)) {
  const Target own{TB_SHMEM_THIS, SHMEM_CTX_DEFAULT, guard(TB_SHMEM_THIS, Job::get).world().rank()};
  return change<std::uint64_t>(own, sig_addr, Change::none, 0);
}

// These are for machines whose caches were not coherent.
TB_SHMEM_DEFINE(void, shmem_set_cache_inv, ()) {}
TB_SHMEM_DEFINE(void, shmem_clear_cache_inv, ()) {}
TB_SHMEM_DEFINE(void, shmem_udcflush, ()) {}
TB_SHMEM_DEFINE(void, shmem_set_cache_line_inv, (void*)) {}
TB_SHMEM_DEFINE(void, shmem_clear_cache_line_inv, (void*)) {}
TB_SHMEM_DEFINE(void, shmem_udcflush_line, (void*)) {}

}  // namespace tensorbus::shmem
