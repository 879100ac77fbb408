// Started by mpirun. Times collectives beside Open MPI's, which are also the oracle for the bytes.
// Each line of output is a case, its bytes, a contender, and the seconds of a call in each round.
#include <mpi.h>

#include <array>
#include <cstdint>
#include <cstring>
#include <numeric>
#include <random>

#include "rounds.hpp"

namespace {

constexpr std::int64_t mebibyte = 1 << 20;
constexpr std::int64_t largest_block = 64 * mebibyte;
constexpr std::int64_t buffer_bytes = 2 * largest_block;
constexpr std::int64_t buffer_floats = buffer_bytes / 4;
constexpr int rounds = 9;
constexpr double seconds_in_a_round = 5e-4;

struct Buffers {
  tb::Tensor source;
  tb::Tensor destination;

  [[nodiscard]] const float* from() const { return source.data<const float>(); }
  [[nodiscard]] float* to() const { return destination.data<float>(); }
};

struct Collective {
  const char* name;
  bool sends_to_each;
  bool receives_from_each;
  std::function<void(const Buffers&, int root)> ours;
  std::function<void(const Buffers&, int root, int count)> theirs;
};

struct Contender {
  const char* name;
  std::function<void(int root)> call;
  int repeats = 1;
  std::vector<double> samples{};
};

class Race {
 public:
  explicit Race(tb::Group group) : group_(std::move(group)) {}

  void run(const std::string& name, std::int64_t bytes, std::vector<Contender> contenders) const {
    for (Contender& contender : contenders) {
      while (time(contender) * contender.repeats < seconds_in_a_round) contender.repeats *= 4;
    }
    for (std::size_t round = 0; round < rounds; ++round) {
      for (std::size_t turn = 0; turn < contenders.size(); ++turn) {
        Contender& contender = contenders[(round + turn) % contenders.size()];
        contender.samples.push_back(time(contender));
      }
    }
    if (group_.rank() != 0) return;
    for (const Contender& contender : contenders) {
      std::cout << name << ' ' << bytes << ' ' << contender.name;
      for (const double sample : contender.samples) std::cout << ' ' << sample;
      std::cout << '\n';
    }
  }

 private:
  /// On the slowest rank. The root moves on with each call, so no call overlaps the next.
  [[nodiscard]] double time(const Contender& contender) const {
    contender.call(0);
    MPI_Barrier(MPI_COMM_WORLD);
    int root = 0;
    double seconds = seconds_for_each(contender.repeats, [&] {
      root = root + 1 < group_.size() ? root + 1 : 0;
      contender.call(root);
    });
    MPI_Allreduce(MPI_IN_PLACE, &seconds, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    return seconds;
  }

  tb::Group group_;
};

std::array<Collective, 4> collectives_of(const tb::Group& group) {
  MPI_Comm world = MPI_COMM_WORLD;
  return {{
      {"all_reduce", false, false,
       [=](const Buffers& of, int) { group.all_reduce(of.destination, of.source); },
       [=](const Buffers& of, int, int count) {
         MPI_Allreduce(of.from(), of.to(), count, MPI_FLOAT, MPI_SUM, world);
       }},
      {"all_to_all", true, true,
       [=](const Buffers& of, int) { group.all_to_all(of.destination, of.source); },
       [=](const Buffers& of, int, int count) {
         MPI_Alltoall(of.from(), count, MPI_FLOAT, of.to(), count, MPI_FLOAT, world);
       }},
      {"all_gather", false, true,
       [=](const Buffers& of, int) { group.all_gather(of.destination, of.source); },
       [=](const Buffers& of, int, int count) {
         MPI_Allgather(of.from(), count, MPI_FLOAT, of.to(), count, MPI_FLOAT, world);
       }},
      {"broadcast", false, false,
       [=](const Buffers& of, int root) { group.broadcast(of.destination, root); },
       [=](const Buffers& of, int root, int count) {
         MPI_Bcast(of.to(), count, MPI_FLOAT, root, world);
       }},
  }};
}

/// What a program does between two collectives: it reads each cache line of the result, and writes
/// each of the next source.
void use(const Buffers& buffers, std::int64_t sent, std::int64_t received) {
  constexpr std::int64_t line = 16;
  volatile float* source = buffers.source.data<float>();
  const volatile float* destination = buffers.to();
  for (std::int64_t at = 0; at < received; at += line) static_cast<void>(destination[at]);
  for (std::int64_t at = 0; at < sent; at += line) source[at] = source[at];
}

class Sweep {
 public:
  Sweep(const tb::Group& group, bool uses_data)
      : group_(group),
        race_(group),
        uses_data_(uses_data),
        symmetric_{group.empty({buffer_floats}, tb::float32),
                   group.empty({buffer_floats}, tb::float32)} {
    // Whole numbers add up exactly, in any order.
    std::minstd_rand random(static_cast<unsigned>(group.rank()) + 1);
    std::ranges::generate(source_, [&] { return static_cast<float>(random() % 65536); });
    std::ranges::copy(source_, symmetric_.source.data<float>());
  }

  void run(const Collective& collective) {
    const std::int64_t blocks = collective.receives_from_each ? group_.size() : 1;
    for (std::int64_t bytes = 8; bytes <= largest_block && bytes * blocks <= buffer_bytes;
         bytes *= 2) {
      run(collective, bytes / 4);
    }
  }

 private:
  void run(const Collective& collective, std::int64_t count) {
    const std::int64_t sent = count * (collective.sends_to_each ? group_.size() : 1);
    const std::int64_t received = count * (collective.receives_from_each ? group_.size() : 1);
    const auto prepare = [&](float* source, float* destination) {
      std::copy_n(source, received, destination);
      return Buffers{tb::from_blob(source, {sent}, tb::float32),
                     tb::from_blob(destination, {received}, tb::float32)};
    };
    const Buffers theirs = prepare(source_.data(), expected_.data());
    const Buffers ordinary = prepare(source_.data(), destination_.data());
    std::copy_n(source_.data(), received, symmetric_.to());
    const Buffers symmetric{symmetric_.source.slice(0, 0, sent),
                            symmetric_.destination.slice(0, 0, received)};
    const auto ours = [&](const Buffers& buffers) {
      return [&](int root) {
        collective.ours(buffers, root);
        if (uses_data_) use(buffers, sent, received);
      };
    };
    const auto open_mpi = [&](int root) {
      collective.theirs(theirs, root, static_cast<int>(count));
      if (uses_data_) use(theirs, sent, received);
    };
    std::vector<Contender> contenders{
        {"symmetric", ours(symmetric)}, {"ordinary", ours(ordinary)}, {"mpi", open_mpi}};
    if (count * 4 <= 64) contenders.push_back({"barrier", [&](int) { group_.barrier(); }});
    // An all-reduce must read each rank's source and write each rank's destination.
    if (count * 4 == largest_block) {
      contenders.push_back(
          {"memcpy", [&](int) { std::memcpy(spare_.data(), source_.data(), largest_block); }});
    }
    race_.run(collective.name, count * 4, std::move(contenders));
    for (const Buffers* buffers : {&symmetric, &ordinary}) {
      check(std::equal(theirs.to(), theirs.to() + received, buffers->to()), collective.name);
    }
  }

  tb::Group group_;
  Race race_;
  bool uses_data_;
  Buffers symmetric_;
  std::vector<float> source_ = std::vector<float>(buffer_floats);
  std::vector<float> destination_ = std::vector<float>(buffer_floats);
  std::vector<float> expected_ = std::vector<float>(buffer_floats);
  std::vector<float> spare_ = std::vector<float>(largest_block / 4);
};

}  // namespace

/// The argument is "barrier", "all_reduce", "repeated" or "used".
int main(int argc, char** argv) try {
  MPI_Init(&argc, &argv);
  const std::string mode = argc > 1 ? argv[1] : "repeated";
  const tb::Group group = tb::init();
  Race(group).run("barrier", 0,
                  {{"symmetric", [&](int) { group.barrier(); }},
                   {"mpi", [](int) { MPI_Barrier(MPI_COMM_WORLD); }}});
  if (mode != "barrier") {
    Sweep sweep(group, mode == "used");
    for (const Collective& collective : collectives_of(group)) {
      if (mode != "all_reduce" || mode == collective.name) sweep.run(collective);
    }
  }
  MPI_Finalize();
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
