// The routines that start, describe and end a job.
#include <tensorbus/shmem/detail/extensions.h>

#include <algorithm>
#include <cstring>
#include <tensorbus/bus.hpp>

#include "compat/shmem/define.hpp"
#include "compat/shmem/job.hpp"

namespace tensorbus::shmem {
namespace {

void start(const char* routine, int thread_level) {
  guard(routine, [&] { Job::initialize(thread_level, [] { return init(); }); });
}

const Group& world(const char* routine) {
  return guard(routine, []() -> const Group& { return Job::get().world(); });
}

}  // namespace

TB_SHMEM_DEFINE(void, shmem_init, ()) { start(TB_SHMEM_THIS, SHMEM_THREAD_SINGLE); }

TB_SHMEM_DEFINE(int, shmem_init_thread, (int requested, int* provided)) {
  start(TB_SHMEM_THIS, requested);
  if (provided != nullptr) *provided = Job::get().thread_level();
  return 0;
}

TB_SHMEM_DEFINE(void, start_pes, (int)) {
  if (Job::current() != nullptr) return;
  start(TB_SHMEM_THIS, SHMEM_THREAD_SINGLE);
  Job::finalize_at_exit();
}

extern "C" TB_API void shmemx_get_uniqueid(shmemx_uniqueid_t* id) {
  std::ranges::copy(guard(__func__, [] { return unique_id(); }).bytes,
                    required(__func__, id).bytes);
}

extern "C" TB_API void shmemx_init_uniqueid(const shmemx_uniqueid_t* id, int pe, int npes,
                                            int thread_level) {
  UniqueId own;
  std::ranges::copy(required(__func__, id).bytes, own.bytes.begin());
  guard(__func__,
        [&] { Job::initialize(thread_level, [&] { return Bus().join(own, pe, npes); }); });
}

TB_SHMEM_DEFINE(void, shmem_finalize, ()) { guard(TB_SHMEM_THIS, Job::finalize); }

TB_SHMEM_DEFINE(void, shmem_global_exit, (int status)) { exit_everywhere(status); }

TB_SHMEM_DEFINE(void, shmem_query_initialized, (int* initialized)) {
  required(TB_SHMEM_THIS, initialized) = Job::current() != nullptr ? 1 : 0;
}

TB_SHMEM_DEFINE(void, shmem_query_thread, (int* provided)) {
  required(TB_SHMEM_THIS, provided) = guard(TB_SHMEM_THIS, Job::get).thread_level();
}

TB_SHMEM_DEFINE(int, shmem_my_pe, ()) { return world(TB_SHMEM_THIS).rank(); }
TB_SHMEM_DEFINE(int, shmem_n_pes, ()) { return world(TB_SHMEM_THIS).size(); }
TB_SHMEM_DEFINE(int, _my_pe, ()) { return world(TB_SHMEM_THIS).rank(); }
TB_SHMEM_DEFINE(int, _num_pes, ()) { return world(TB_SHMEM_THIS).size(); }

TB_SHMEM_DEFINE(int, shmem_pe_accessible, (int pe)) {
  return pe >= 0 && pe < world(TB_SHMEM_THIS).size() ? 1 : 0;
}

TB_SHMEM_DEFINE(void, shmem_info_get_version, (int* major_version, int* minor_version)) {
  required(TB_SHMEM_THIS, major_version) = SHMEM_MAJOR_VERSION;
  required(TB_SHMEM_THIS, minor_version) = SHMEM_MINOR_VERSION;
}

TB_SHMEM_DEFINE(void, shmem_info_get_name, (char* name)) {
  std::memcpy(&required(TB_SHMEM_THIS, name), SHMEM_VENDOR_STRING, sizeof SHMEM_VENDOR_STRING);
}

// It is there for a profiler to replace.
TB_SHMEM_DEFINE(void, shmem_pcontrol, (int, ...)) {}

}  // namespace tensorbus::shmem
