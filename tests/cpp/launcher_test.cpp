#include "group/launcher.hpp"

#include <set>
#include <sstream>

#include "support.hpp"
#include "variables.hpp"

namespace test {
namespace {

using Settings = std::vector<std::string>;

Settings operator+(Settings first, const Settings& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

/// What one launcher gives a rank. No two here have the same rank or size.
struct Sample {
  std::string rank_variable;
  int rank;
  std::string size_variable;
  int size;
  Settings others;
  /// Each of these would make it another job.
  Settings other_jobs;
  std::string two_hosts;

  [[nodiscard]] Settings settings() const {
    return others + Settings{rank_variable + '=' + std::to_string(rank),
                             size_variable + '=' + std::to_string(size)};
  }
};

const Sample own{"TENSORBUS_RANK",      1, "TENSORBUS_SIZE", 2, {"TENSORBUS_JOB=job"},
                 {"TENSORBUS_JOB=next"}};
const Sample torchrun{
    "RANK",
    2,
    "WORLD_SIZE",
    3,
    {"LOCAL_WORLD_SIZE=3", "TORCHELASTIC_RUN_ID=none", "TORCHELASTIC_RESTART_COUNT=0",
     "MASTER_ADDR=localhost", "MASTER_PORT=29500",
     "TORCHELASTIC_ERROR_FILE=/tmp/torchelastic_a/none_b/attempt_0/2/error.json"},
    {"TORCHELASTIC_RUN_ID=next", "TORCHELASTIC_RESTART_COUNT=1", "MASTER_PORT=29501",
     "TORCHELASTIC_ERROR_FILE=/tmp/torchelastic_c/none_d/attempt_0/2/error.json"},
    "LOCAL_WORLD_SIZE=1"};
const Sample open_mpi{"OMPI_COMM_WORLD_RANK",
                      3,
                      "OMPI_COMM_WORLD_SIZE",
                      4,
                      {"OMPI_COMM_WORLD_LOCAL_SIZE=4", "PMIX_NAMESPACE=1234"},
                      {"PMIX_NAMESPACE=1235", "OMPI_MCA_orte_precondition_transports=a-b"},
                      "OMPI_COMM_WORLD_LOCAL_SIZE=2"};
const Sample hydra{"PMI_RANK", 4, "PMI_SIZE", 5, {"MPI_LOCALNRANKS=5"}, {}, "MPI_LOCALNRANKS=3"};
const Sample slurm{"SLURM_PROCID",
                   5,
                   "SLURM_STEP_NUM_TASKS",
                   6,
                   {"SLURM_STEP_NUM_NODES=1", "SLURM_JOB_ID=77", "SLURM_STEP_ID=0"},
                   {"SLURM_JOB_ID=78", "SLURM_STEP_ID=1", "SLURM_RESTART_COUNT=1"},
                   "SLURM_STEP_NUM_NODES=2"};
const std::vector<Sample> samples{own, torchrun, open_mpi, hydra, slurm};

tb::group::Launch launch_with(const Settings& settings) {
  const Variables variables(settings);
  return tb::group::find_launch();
}

/// As a descendant finds it. Each generation starts with its settings added to its parent's.
tb::group::Launch launch_below(const std::vector<Settings>& generations) {
  std::vector<std::string> words{"launch"};
  for (auto generation = generations.begin() + 1; generation != generations.end(); ++generation) {
    words = words + *generation + Settings{"then"};
  }
  tb::group::Launch launch;
  std::istringstream(run_peer(words, generations.front())) >> launch.job >> launch.rank >>
      launch.size;
  return launch;
}

/// Hides any launcher that started the tests.
class Launcher : public testing::Test {
  Variables hidden_{{"TENSORBUS_JOB=", "TORCHELASTIC_RUN_ID=", "OMPI_COMM_WORLD_SIZE=",
                     "MPI_LOCALNRANKS=", "SLURM_STEP_NUM_TASKS="}};
};

TEST_F(Launcher, EachGivesTheRankAndTheSizeAndOneJobToAllRanks) {
  std::set<std::string> jobs;
  for (const Sample& sample : samples) {
    const tb::group::Launch launch = launch_with(sample.settings());
    EXPECT_EQ(launch.rank, sample.rank);
    EXPECT_EQ(launch.size, sample.size);
    const tb::group::Launch first = launch_with(
        sample.settings() +
        Settings{sample.rank_variable + "=0",
                 "TORCHELASTIC_ERROR_FILE=/tmp/torchelastic_a/none_b/attempt_0/0/error.json"});
    EXPECT_EQ(first.rank, 0);
    EXPECT_EQ(first.job, launch.job);
    EXPECT_TRUE(jobs.insert(launch.job).second);
    for (const std::string& other : sample.other_jobs) {
      EXPECT_TRUE(jobs.insert(launch_with(sample.settings() + Settings{other}).job).second)
          << other;
    }
  }
  EXPECT_EQ(launch_with(own.settings()).job, "job");
}

TEST_F(Launcher, HydrasJobIsItsProxyWhateverWrapsTheRank) {
  const std::string job = launch_below({hydra.settings()}).job;
  EXPECT_EQ(launch_below({hydra.settings() + Settings{"PMI_RANK=0"}, {}, {}}).job, job);
  EXPECT_NE(launch_below({{}, hydra.settings()}).job, job);
}

TEST_F(Launcher, TheInnermostOfTwoIsTaken) {
  for (const Sample& outer : samples) {
    for (const Sample& inner : samples) {
      if (&inner == &outer) continue;
      const tb::group::Launch launch = launch_below({outer.settings(), inner.settings()});
      EXPECT_EQ(launch.rank, inner.rank) << "within " << outer.rank_variable;
      EXPECT_EQ(launch.size, inner.size) << "within " << outer.rank_variable;
    }
  }
}

TEST_F(Launcher, TheInnermostIsFoundThroughWrappersThoughAnOuterOneSpansHosts) {
  const Settings spread = slurm.settings() + Settings{slurm.two_hosts};
  EXPECT_EQ(launch_below({spread, own.settings(), {}, open_mpi.settings(), {}}).rank,
            open_mpi.rank);
}

TEST_F(Launcher, OursIsTakenWhereAncestryCannotTell) {
  EXPECT_EQ(launch_with(slurm.settings() + own.settings() + torchrun.settings()).rank, own.rank);
}

TEST_F(Launcher, NoneIsAnErrorWithTheRemedyAndNeverAGroupOfOne) {
  for (const Settings& settings : {Settings{}, Settings{"RANK=0", "WORLD_SIZE=1"},
                                   // The script of sbatch, and the shell of salloc.
                                   Settings{"SLURM_JOB_ID=77", "SLURM_PROCID=0", "SLURM_NTASKS=4"},
                                   slurm.settings() + Settings{"SLURM_STEP_ID=4294967290"}}) {
    EXPECT_ERROR(tb::InvalidArgument, "start it with `tensorbus run -n N`", launch_with(settings));
  }
}

TEST_F(Launcher, ABadValueIsNamed) {
  for (const Sample& sample : samples) {
    const auto expect_refused = [&](const std::string& name, const std::string& value) {
      EXPECT_ERROR(tb::InvalidArgument, name + " is \"" + value + "\"; it must be a whole number",
                   launch_with(sample.settings() + Settings{name + '=' + value}));
    };
    for (const char* value : {"-1", "one", "1x", " 1", "1.0", "4294967297"}) {
      expect_refused(sample.rank_variable, value);
      expect_refused(sample.size_variable, value);
    }
    expect_refused(sample.rank_variable, std::to_string(sample.size));
    expect_refused(sample.size_variable, "0");
    EXPECT_ERROR(tb::InvalidArgument, sample.rank_variable + " is not set",
                 launch_with(sample.settings() + Settings{sample.rank_variable + '='}));
  }
  EXPECT_ERROR(tb::InvalidArgument, "not valid UTF-8",
               launch_with(own.settings() + Settings{"TENSORBUS_JOB=\xFF"}));
}

TEST_F(Launcher, RanksOnSeveralHostsNeedARendezvous) {
  for (const Sample& sample : {open_mpi, hydra, slurm}) {
    const Settings spread = sample.settings() + Settings{sample.two_hosts};
    EXPECT_ERROR(tb::InvalidArgument, "set TENSORBUS_RENDEZVOUS", launch_with(spread));
    EXPECT_EQ(launch_with(spread + Settings{"TENSORBUS_RENDEZVOUS=a:1"}).rendezvous, "a:1");
    EXPECT_EQ(launch_with(sample.settings()).rendezvous, "");
  }
  const Settings master{"MASTER_ADDR=::1", torchrun.two_hosts};
  EXPECT_EQ(launch_with(torchrun.settings() + master).rendezvous, "[::1]:29501");
}

}  // namespace
}  // namespace test
