// Calls made inside kernels, by ranks that are threads of this process. See program.py.

#include <cstring>
#include <future>
#include <random>
#include <utility>

#include "driver.hpp"

namespace {

constexpr const char* kernels = R"(
#include <tensorbus/device/group.cuh>
namespace gpu = tensorbus::gpu;

// Two sources take turns, so every exchange changes the destination.
TB_KERNEL(exchange, gpu::Team team, tb_u8* to, const tb_u8* from, int bytes, int repeats) {
  TB_SHARED gpu::Context context;
  context.create(team);
  for (int left = repeats - 1; left >= 0; --left) {
    gpu::all_to_all(context, to, from + left % 2 * bytes * team.size, bytes);
  }
  context.destroy();
}

TB_KERNEL(put, gpu::Team team, tb_u8* to, const tb_u8* from, int bytes) {
  TB_SHARED gpu::Context context;
  context.create(team);
  const tb_u64 offset = (tb_u64)tb_block_index(0) * bytes;
  gpu::put<gpu::Block>(context, to + offset, from + offset, bytes, 1);
  context.destroy();
}
)";

constexpr int threads = 256;

struct Rank {
  tb::Group group;
  tb::Stream stream;
  tb::gpu::Team handle;
  tb::Tensor destination;
  tb::Tensor values;
  tb::Tensor source;

  void clear() const {
    tb::fill_bytes(destination, 0, stream);
    stream.synchronize();
  }
};

tb::Tensor noise(std::int64_t bytes, int seed) {
  const tb::Tensor words = tb::empty({bytes / 8}, tb::uint64);
  std::generate_n(words.data<std::uint64_t>(), words.size(),
                  std::mt19937_64(static_cast<std::uint64_t>(seed)));
  return words.view(tb::uint8);
}

/// Threads make the ranks. One can then launch for them all.
std::vector<Rank> make_ranks(const tb::Bus& bus, int size, std::int64_t bytes, int sources) {
  const auto make = [&, id = tb::unique_id()](int rank) {
    const tb::Device device = "cuda:0";
    const tb::Group group = bus.join(id, rank, size);
    const tb::gpu::Team handle = group.kernel_handle(device, {.wait_limit = tb::Duration(2)});
    const tb::Tensor destination = group.empty({bytes}, tb::uint8, {.device = device});
    const tb::Tensor values = noise(sources * bytes, rank);
    return Rank{group,  tb::Stream::create(device), handle, destination,
                values, values.copy_to(device)};
  };
  std::vector<std::future<Rank>> made(static_cast<std::size_t>(size));
  std::ranges::generate(
      made, [&, rank = 0]() mutable { return std::async(std::launch::async, make, rank++); });
  std::vector<Rank> ranks;
  std::ranges::transform(made, std::back_inserter(ranks), &std::future<Rank>::get);
  return ranks;
}

bool same(const tb::Tensor& on_device, const tb::Tensor& on_host) {
  const tb::Tensor copy = on_device.copy_to("cpu");
  return std::memcmp(copy.data<const void>(), on_host.data<const void>(),
                     static_cast<std::size_t>(on_host.nbytes())) == 0;
}

Contenders::mapped_type exchanges(const tb::Bus& bus, const tb::Kernel& kernel, int size) {
  constexpr std::int64_t bytes = 1024;
  constexpr int repeats = 5000;
  const auto block = [](const tb::Tensor& all, const Rank& rank) {
    return all.slice(0, rank.group.rank() * bytes, (rank.group.rank() + 1) * bytes);
  };
  return [=, ranks = make_ranks(bus, size, size * bytes, 2)] {
    for (const Rank& rank : ranks) rank.clear();
    const auto start = Clock::now();
    for (const Rank& rank : ranks) {
      kernel.launch(
          1, threads,
          {tb::Argument::bytes_of(rank.handle), rank.destination, rank.source, bytes, repeats},
          {.stream = rank.stream});
    }
    for (const Rank& rank : ranks) rank.stream.synchronize();
    const double seconds = seconds_since(start);
    for (const Rank& to : ranks) {
      to.group.check();
      for (const Rank& from : ranks) {
        check(same(block(to.destination, from), block(from.values, to)), "an all-to-all");
      }
    }
    return seconds / repeats;
  };
}

/// Only each contender's first round is checked, because that takes far longer than the copy.
Contenders puts(const tb::Bus& bus, const tb::Kernel& kernel) {
  constexpr int bytes = 256 << 20;
  constexpr int bytes_for_a_block = 64 << 10;
  constexpr int repeats = 20;
  const std::vector<Rank> ranks = make_ranks(bus, 2, bytes, 1);
  const auto timed = [&](const std::function<void(const Rank&)>& queue) {
    return [=, is_first = true]() mutable {
      if (is_first) ranks[1].clear();
      const auto start = Clock::now();
      for (int index = 0; index < repeats; ++index) queue(ranks[0]);
      ranks[0].stream.synchronize();
      const double seconds = seconds_since(start);
      ranks[0].group.check();
      if (std::exchange(is_first, false))
        check(same(ranks[1].destination, ranks[0].values), "a put");
      return seconds / repeats;
    };
  };
  const auto put = [=](const Rank& rank) {
    kernel.launch(
        bytes / bytes_for_a_block, threads,
        {tb::Argument::bytes_of(rank.handle), rank.destination, rank.source, bytes_for_a_block},
        {.stream = rank.stream});
  };
  const auto copy = [to = address_of(ranks[1].destination)](const Rank& rank) {
    CUDA(cuMemcpyAsync, to, address_of(rank.source), bytes,
         static_cast<CUstream>(rank.stream.handle()));
  };
  return {{"put", timed(put)}, {"copy", timed(copy)}};
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 3) {
    std::cerr << "usage: tensorbus_bench_in_kernel BUS INCLUDE_DIRECTORY\n";
    return 2;
  }
  const tb::Bus bus(argv[1]);
  const tb::Device device = "cuda:0";
  device.make_current();
  const tb::Module module = device.compile(kernels, {.options = {std::string("-I") + argv[2]}});
  Contenders contenders = puts(bus, module.kernel("put"));
  for (const int size : {2, 8}) {
    contenders["exchange " + std::to_string(size)] =
        exchanges(bus, module.kernel("exchange"), size);
  }
  answer(contenders);
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
