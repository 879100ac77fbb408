// The variables that launchers set. Each part of an input is NAME=VALUE.
#include <unistd.h>

#include <utility>

#include "base/limits.hpp"
#include "fuzz.hpp"
#include "group/launcher.hpp"

namespace tensorbus::fuzz {
namespace {

Strings seeds() {
  return {join({"TENSORBUS_JOB=job", "TENSORBUS_RANK=1", "TENSORBUS_SIZE=2"}),
          join({"TORCHELASTIC_RUN_ID=none", "RANK=3", "WORLD_SIZE=4", "LOCAL_WORLD_SIZE=2",
                "MASTER_ADDR=node", "MASTER_PORT=29500", "TORCHELASTIC_ERROR_FILE=/a/b/c"}),
          join({"OMPI_COMM_WORLD_SIZE=2", "OMPI_COMM_WORLD_RANK=0", "OMPI_COMM_WORLD_LOCAL_SIZE=2",
                "PMIX_NAMESPACE=12"}),
          join({"MPI_LOCALNRANKS=1", "PMI_RANK=1", "PMI_SIZE=2", "TENSORBUS_RENDEZVOUS=node:1"}),
          join({"SLURM_STEP_NUM_TASKS=2", "SLURM_PROCID=1", "SLURM_STEP_NUM_NODES=1",
                "SLURM_JOB_ID=5", "SLURM_STEP_ID=0"})};
}

// Nobody calls the address in it.
void run(std::string_view input) {
  Strings entries = split(input);
  std::vector<char*> variables;
  for (std::string& entry : entries) variables.push_back(entry.data());
  variables.push_back(nullptr);
  char** const own = std::exchange(environ, variables.data());
  group::Launch launch;
  const bool is_read = attempt([&] { launch = group::find_launch(); });
  environ = own;
  if (!is_read) fail<InvalidArgument>("they name no launch");
  check(launch.rank >= 0 && launch.rank < launch.size, "the rank is in the group");
  must("the job is a name", [&] { check_name(launch.job); });
}

[[maybe_unused]] const bool added = add_targets({{"launch", {seeds, run, 1500}}});

}  // namespace
}  // namespace tensorbus::fuzz
