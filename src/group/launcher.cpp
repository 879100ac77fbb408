#include "group/launcher.hpp"

#include <unistd.h>

#include <array>
#include <charconv>
#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <limits>
#include <sstream>

#include "base/error.hpp"
#include "base/limits.hpp"
#include "base/settings.hpp"
#include "net/address.hpp"

namespace tensorbus::group {
namespace {

std::string required(const char* name) {
  if (auto value = setting(name)) return *std::move(value);
  fail<InvalidArgument>("{} is not set, though the launcher's other variables are", name);
}

int number(const char* name, int least, int most) {
  const std::string value = required(name);
  int result = 0;
  const auto [end, error] = std::from_chars(value.data(), value.data() + value.size(), result);
  if (error != std::errc{} || *end != '\0' || result < least || result > most) {
    fail<InvalidArgument>("{} is {}; it must be a whole number from {} to {}", name, quote(value),
                          least, most);
  }
  return result;
}

/// Empty if it cannot be read, as that of another user's process cannot.
std::string process_file(pid_t process, const char* name) {
  std::ostringstream contents;
  contents << std::ifstream(text("/proc/{}/{}", process, name)).rdbuf();
  return contents.str();
}

/// Numbered as in proc(5), from 3.
std::int64_t status_field(pid_t process, int field) {
  const std::string status = process_file(process, "stat");
  std::istringstream fields(status.substr(status.rfind(')') + 1));
  std::string skipped;
  for (int index = 3; index < field; ++index) fields >> skipped;
  std::int64_t value = 0;
  fields >> value;
  return value;
}

/// The ancestor that gave this process a launcher's variables.
struct Origin {
  pid_t process = 0;
  int generations = 0;
};

/// A job name from values that may hold any bytes: their FNV-1a hash.
std::string job_from(std::string_view launcher, std::initializer_list<const char*> variables,
                     std::string values = {}) {
  for (const char* name : variables) values += '\n' + setting(name).value_or("");
  std::uint64_t hash = 0xCBF29CE484222325;
  for (const char byte : values) hash = (hash ^ static_cast<unsigned char>(byte)) * 0x100000001B3;
  return text("{}-{:016x}", launcher, hash);
}

std::string own_job(Origin /*origin*/) {
  std::string job = required("TENSORBUS_JOB");
  in_context("TENSORBUS_JOB is", job, [&] { check_name(job); });
  return job;
}

std::string torchrun_job(Origin /*origin*/) {
  // The run's id may be "none", and two containers may use one port. The folder above each rank's
  // own has a random name.
  const std::filesystem::path error_file = setting("TORCHELASTIC_ERROR_FILE").value_or("");
  return job_from(
      "torchrun",
      {"TORCHELASTIC_RUN_ID", "TORCHELASTIC_RESTART_COUNT", "MASTER_ADDR", "MASTER_PORT"},
      error_file.parent_path().parent_path());
}

std::string open_mpi_job(Origin /*origin*/) {
  // Release 4 has only 16 bits of the namespace to tell jobs apart, but also draws a random key.
  return job_from("mpirun", {"PMIX_SERVER_TMPDIR", "OMPI_MCA_orte_precondition_transports"},
                  required("PMIX_NAMESPACE"));
}

std::string hydra_job(Origin origin) {
  // No variable names the job, but one proxy starts all the ranks on a host.
  constexpr int start_time = 22;
  return text("hydra-{}-{}", origin.process, status_field(origin.process, start_time));
}

std::string slurm_job(Origin /*origin*/) {
  return job_from("srun", {"SLURM_STEP_ID", "SLURM_RESTART_COUNT"}, required("SLURM_JOB_ID"));
}

struct Launcher {
  const char* name;
  /// Set by this launcher alone.
  const char* mark;
  const char* rank;
  const char* size;
  /// One of these two tells whether there are other hosts.
  const char* ranks_here = nullptr;
  const char* hosts = nullptr;
  std::string (*job)(Origin);
  /// Variables that name the launch alike on every host.
  std::array<const char*, 2> naming{};
};

/// Where ancestry cannot tell which is innermost, the earlier one is taken to be.
constexpr std::array<Launcher, 5> launchers{{
    {"tensorbus run",
     "TENSORBUS_JOB",
     "TENSORBUS_RANK",
     "TENSORBUS_SIZE",
     nullptr,
     nullptr,
     own_job,
     {"TENSORBUS_JOB"}},
    {"torchrun",
     "TORCHELASTIC_RUN_ID",
     "RANK",
     "WORLD_SIZE",
     "LOCAL_WORLD_SIZE",
     nullptr,
     torchrun_job,
     {"TORCHELASTIC_RUN_ID"}},
    {"mpirun",
     "OMPI_COMM_WORLD_SIZE",
     "OMPI_COMM_WORLD_RANK",
     "OMPI_COMM_WORLD_SIZE",
     "OMPI_COMM_WORLD_LOCAL_SIZE",
     nullptr,
     open_mpi_job,
     {"PMIX_NAMESPACE"}},
    {"mpiexec", "MPI_LOCALNRANKS", "PMI_RANK", "PMI_SIZE", "MPI_LOCALNRANKS", nullptr, hydra_job},
    {"srun",
     "SLURM_STEP_NUM_TASKS",
     "SLURM_PROCID",
     "SLURM_STEP_NUM_TASKS",
     nullptr,
     "SLURM_STEP_NUM_NODES",
     slurm_job,
     {"SLURM_JOB_ID", "SLURM_STEP_ID"}},
}};

bool is_present(const Launcher& launcher) {
  if (!setting(launcher.mark)) return false;
  // Slurm numbers the steps that are no launch, such as salloc's shell, from the top of 32 bits.
  constexpr std::uint64_t first_special_step = 0xFFFFFFF0;
  return launcher.job != slurm_job || std::strtoull(setting("SLURM_STEP_ID").value_or("").c_str(),
                                                    nullptr, 10) < first_special_step;
}

/// Variables are inherited, so they alone do not show how launchers nest. The nearest ancestor
/// that did not start with the same values is the one that set them.
Origin find_origin(const Launcher& launcher) {
  constexpr int parent = 4;
  for (Origin origin{::getppid(), 1};; ++origin.generations) {
    const std::string environment = '\0' + process_file(origin.process, "environ");
    for (const char* name : {launcher.mark, launcher.rank, launcher.size}) {
      const std::string entry = '\0' + text("{}={}", name, setting(name).value_or("")) + '\0';
      if (environment.find(entry) == std::string::npos) return origin;
    }
    origin.process = static_cast<pid_t>(status_field(origin.process, parent));
  }
}

std::string mark_of(const Launcher& launcher) {
  std::string mark = launcher.name;
  for (const char* name : launcher.naming) {
    if (name != nullptr) mark += '\n' + setting(name).value_or("");
  }
  return mark;
}

std::string find_rendezvous(const Launcher& launcher, int size) {
  if (auto given = setting("TENSORBUS_RENDEZVOUS")) return *std::move(given);
  const char* name = launcher.hosts != nullptr ? launcher.hosts : launcher.ranks_here;
  if (name == nullptr) return {};
  const int value = number(name, 1, size);
  if (value == (launcher.hosts != nullptr ? 1 : size)) return {};
  if (launcher.job == torchrun_job) {
    return net::Address{required("MASTER_ADDR"),
                        static_cast<std::uint16_t>(number("MASTER_PORT", 1, 65534) + 1)}
        .show();
  }
  fail<InvalidArgument>(
      "{} spread its {} ranks over several hosts ({} is {}); set TENSORBUS_RENDEZVOUS to "
      "HOST:PORT, "
      "where HOST is rank 0's",
      launcher.name, size, name, value);
}

}  // namespace

Launch find_launch() {
  const Launcher* innermost = nullptr;
  Origin nearest;
  for (const Launcher& launcher : launchers) {
    if (!is_present(launcher)) continue;
    const Origin origin = find_origin(launcher);
    if (innermost != nullptr && origin.generations >= nearest.generations) continue;
    innermost = &launcher;
    nearest = origin;
  }
  if (innermost == nullptr) {
    fail<InvalidArgument>(
        "no launcher started this process; start it with `tensorbus run -n N`, torchrun, mpirun or "
        "srun, or set TENSORBUS_JOB, TENSORBUS_RANK and TENSORBUS_SIZE");
  }
  const int size = number(innermost->size, 1, std::numeric_limits<int>::max());
  const int rank = number(innermost->rank, 0, size - 1);
  return {.job = innermost->job(nearest),
          .rank = rank,
          .size = size,
          .blame_file =
              innermost->job == own_job ? std::string(setting("TENSORBUS_BLAME").value_or("")) : "",
          .rendezvous = find_rendezvous(*innermost, size),
          .mark = mark_of(*innermost)};
}

}  // namespace tensorbus::group
