#include "crew.hpp"

#include <dlfcn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <set>

namespace test {
namespace {

using namespace std::chrono_literals;

// By default streams share 8 queues, where one rank's work could be stuck behind another's kernel.
// The driver reads this when it starts.
[[maybe_unused]] const int more_queues = ::setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 0);

/// A source that includes files is never cached, and then each process would compile it.
std::string with_headers_in_place(const std::string& path, std::set<std::string>& seen) {
  if (!seen.insert(path).second) return {};
  const std::string directive = "#include <";
  std::ifstream file(SOURCE_DIR "/" + path);
  if (!file) throw std::runtime_error("cannot read " + path);
  std::string source;
  for (std::string line; std::getline(file, line);) {
    if (line.starts_with(directive)) {
      line.pop_back();
      source += with_headers_in_place("include/" + line.substr(directive.size()), seen);
    } else if (line != "#pragma once") {
      source += line + '\n';
    }
  }
  return source;
}

tb::Module compile_kernels(tb::Device device) {
  std::set<std::string> seen;
  tb::CompileOptions options;
  // On all cores, because on one it takes ten seconds.
  if (device.type() == "cuda") options.options = {"--split-compile=0"};
  return device.compile(with_headers_in_place("tests/cpp/group_kernels.cu", seen), options);
}

void run_process(const std::filesystem::path& directory, int rank, bool is_killed) {
  const testing::TestInfo& test = *testing::UnitTest::GetInstance()->current_test_info();
  const std::string command =
      "CREW_RANK=" + std::to_string(rank) + " CREW_BUS='" + directory.string() +
      "' GTEST_OUTPUT= GTEST_TOTAL_SHARDS=1 GTEST_SHARD_INDEX=0 exec '" + program_invocation_name +
      "' --gtest_filter=" + test.test_suite_name() + "." + test.name() + " 2>&1";
  // NOLINTNEXTLINE(bugprone-command-processor): the shell sets the variables and joins the outputs.
  std::FILE* pipe = ::popen(command.c_str(), "re");
  ASSERT_NE(pipe, nullptr);
  std::string output;
  for (int next = 0; (next = std::fgetc(pipe)) != EOF;) output += static_cast<char>(next);
  EXPECT_EQ(::pclose(pipe), is_killed ? SIGKILL : 0) << output;
  EXPECT_EQ(output.find("PASSED  ] 1 test") == std::string::npos, is_killed) << output;
}

/// These tests are built where there is no cuda.h too.
template <class... Arguments>
void call_driver(const char* name, Arguments... arguments) {
  void* function = ::dlsym(::dlopen("libcuda.so.1", RTLD_NOW), name);
  const int result = reinterpret_cast<int (*)(Arguments...)>(function)(arguments...);
  if (result != 0) throw std::runtime_error(name + (" gave " + std::to_string(result)));
}

std::function<void()> capture_on_cuda(const tb::Stream& stream,
                                      const std::function<void()>& queue) {
  constexpr int relaxed_mode = 2;
  void* graph = nullptr;
  void* executable = nullptr;
  stream.device().make_current();
  call_driver("cuStreamBeginCapture_v2", stream.handle(), relaxed_mode);
  queue();
  call_driver("cuStreamEndCapture", stream.handle(), &graph);
  call_driver("cuGraphInstantiateWithFlags", &executable, graph, 0ULL);
  call_driver("cuGraphUpload", executable, stream.handle());
  stream.synchronize();
  return [=] { call_driver("cuGraphLaunch", executable, stream.handle()); };
}

tb::Tensor wrap(const Bytes& bytes) {
  return tb::from_blob(bytes.data(), {std::ssize(bytes)}, tb::uint8);
}

}  // namespace

void PrintTo(const Crew& crew, std::ostream* out) {
  *out << (crew.is_real() ? "cuda_" : "sim_") << crew.size
       << (crew.has_processes ? "_processes" : "_threads");
}

Seat::Seat(tb::Group joined, tb::Module module, tb::Duration wait_limit)
    : group(std::move(joined)),
      rank(group.rank()),
      size(group.size()),
      kernels(std::move(module)),
      device(kernels.device()),
      stream(tb::Stream::create(device)),
      handle(group.kernel_handle(device, {.wait_limit = wait_limit})),
      successes_(local(Bytes(sizeof(int))).view(tb::int32)) {}

tb::Tensor Seat::symmetric(const Bytes& contents) const {
  const tb::Tensor tensor = group.empty({std::ssize(contents)}, tb::uint8, {.device = device});
  tb::copy(tensor, wrap(contents), {.stream = stream});
  return tensor;
}

tb::Tensor Seat::local(const Bytes& contents) const {
  return wrap(contents).copy_to(device, stream);
}

Bytes Seat::read(const tb::Tensor& tensor) const {
  Bytes bytes(static_cast<std::size_t>(tensor.nbytes()));
  tb::copy(tb::from_blob(bytes.data(), {tensor.nbytes()}, tb::uint8), tensor.view(tb::uint8),
           {.stream = stream});
  return bytes;
}

void Seat::launch(const std::string& kernel, const std::vector<tb::Argument>& arguments) const {
  std::vector<tb::Argument> all{tb::Argument::bytes_of(handle), successes_};
  all.insert(all.end(), arguments.begin(), arguments.end());
  kernels.kernel(kernel).launch(grid, block, all, {.stream = stream});
}

bool Seat::outcome() const {
  stream.synchronize();
  const int successes = values_from<int>(read(successes_))[0];
  EXPECT_TRUE(successes == 0 || successes == grid * block) << successes << " threads succeeded";
  tb::fill_bytes(successes_, 0, stream);
  stream.synchronize();
  return successes != 0;
}

bool Seat::run(const std::string& kernel, const std::vector<tb::Argument>& arguments) const {
  static_cast<void>(kernels.kernel(kernel));
  group.barrier({.timeout = 60s});
  launch(kernel, arguments);
  return outcome();
}

std::function<void()> Seat::capture(const std::string& kernel,
                                    const std::vector<tb::Argument>& arguments) const {
  if (device.type() == "cuda") return capture_on_cuda(stream, [&] { launch(kernel, arguments); });
  EXPECT_EQ(SIM(begin_capture)(device.index(), stream.handle()), TB_OK);
  launch(kernel, arguments);
  void* graph = SIM(end_capture)(device.index(), stream.handle());
  return [=, this] { EXPECT_EQ(SIM(replay)(device.index(), graph, stream.handle()), TB_OK); };
}

Joiner::Joiner(const tb::Bus& bus, tb::Module module, Crew crew, int own_rank)
    : rank(own_rank),
      patience(!crew.is_real()      ? 60s
               : crew.has_processes ? 10s
                                    : 3s),
      bus_(bus),
      module_(std::move(module)),
      size_(crew.size) {}

Seat Joiner::join(tb::Duration wait_limit) {
  return {bus_.join("crew" + std::to_string(groups_++), rank, size_), module_, wait_limit};
}

void InKernels::SetUp() {
  const std::string reason = why_absent(GetParam().device);
  if (!reason.empty()) GTEST_SKIP() << reason;
}

void InKernels::on_crew(const std::function<void(Joiner&)>& body, int killed_rank) {
  const Crew crew = GetParam();
  const tb::Module module = compile_kernels(crew.device);
  const auto play = [&](const tb::Bus& bus, int rank) {
    Joiner joiner(bus, module, crew, rank);
    body(joiner);
  };
  if (const char* rank = std::getenv("CREW_RANK")) {
    ::alarm(180);
    play(tb::Bus(std::getenv("CREW_BUS")), std::stoi(rank));
    return;
  }
  const PrivateBus bus;
  on_threads(crew.size, [&](int rank) {
    if (crew.has_processes) run_process(bus.directory(), rank, rank == killed_rank);
    if (!crew.has_processes) play(bus, rank);
  });
}

void InKernels::on_seats(const std::function<void(Seat&)>& body) {
  on_crew([&](Joiner& joiner) {
    Seat seat = joiner.join();
    body(seat);
    seat.group.barrier();
  });
}

}  // namespace test
