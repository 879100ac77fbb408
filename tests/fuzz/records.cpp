// The records that ranks gather as they allocate, register, split and reshard. Two ranks make real
// calls, and rank 0 hears rank 1's records changed. Those hold ids and addresses that differ in
// each run, so an input is the bits to flip: its first byte names the calls, and a part follows for
// each record.
#include <algorithm>
#include <future>

#include "fuzz.hpp"
#include "group/call.hpp"
#include "group/join.hpp"

namespace tensorbus::fuzz {
namespace {

/// Of each call in the scene that is being played.
Duration timeout = forever;

struct Hearing {
  Strings flips;
  /// As many zeros as each record has bytes.
  Strings blanks{};

  void change(std::string& record) {
    const std::string flip = blanks.size() < flips.size() ? flips[blanks.size()] : "";
    blanks.emplace_back(record.size(), '\0');
    record.resize(std::max(record.size(), flip.size()));
    for (std::size_t at = 0; at < flip.size(); ++at) {
      record[at] = static_cast<char>(record[at] ^ flip[at]);
    }
  }
};

thread_local Hearing* hearing = nullptr;

void read_whole(const Tensor& tensor) { touch(tensor.copy_to(Device())); }

void read_other_copy(const Group& group, const Tensor& symmetric) {
  group.barrier({.timeout = timeout});
  read_whole(group.peer(symmetric, 1 - group.rank()));
}

void allocate(const Group& group, Device device) {
  const AllocateOptions options{.device = device, .timeout = timeout};
  const Tensor first = group.empty({8}, int32, options);
  static_cast<void>(group.empty({8}, int32, options));
  read_other_copy(group, group.empty({4096}, int32, options));
  group.free(first, {.timeout = timeout});
}

void allocate_on_host(const Group& group) { allocate(group, Device()); }
void allocate_on_sim(const Group& group) { allocate(group, "sim:0"); }

void register_buffer(const Group& group) {
  const Tensor alias = group.register_buffer(empty({4096}, int32), {.timeout = timeout});
  read_other_copy(group, alias);
  group.unregister_buffer(alias, {.timeout = timeout});
}

void split_in_two_ways(const Group& group) {
  const auto [row, column] = group.split_2d(2, {.timeout = timeout});
  row.barrier({.timeout = timeout});
  column.barrier({.timeout = timeout});
}

void reshard_rows(const Group& group, const Tensor& local) {
  const Mesh both({0, 1});
  const Sharded rows{local, sample_shape, {both, {Shard{0}}}, group.rank()};
  read_whole(reshard(group, rows, Layout(both, {Shard{1}}), {.timeout = timeout}).local.value());
}

void reshard_staged(const Group& group) { reshard_rows(group, empty({4, 4}, float32)); }

void reshard_symmetric(const Group& group) {
  reshard_rows(group, group.empty({4, 4}, float32, {.timeout = timeout}));
}

void reshard_lent(const Group& group) { reshard_rows(group, empty({4, 4}, float32, "sim:0")); }

constexpr std::array scenes{allocate_on_host, allocate_on_sim,   register_buffer, split_in_two_ways,
                            reshard_staged,   reshard_symmetric, reshard_lent};

void play(std::size_t scene, Hearing& heard) {
  static const std::filesystem::path directory = scratch("records");
  const auto as_rank = [scene](int rank, Hearing* own) {
    hearing = own;
    scenes.at(scene)(group::join(directory, "g", rank, 2, forever));
  };
  // Ranks that have heard different things may each wait for the other.
  const auto is_blank = [](const std::string& flip) { return flip == std::string(flip.size(), 0); };
  timeout = std::ranges::all_of(heard.flips, is_blank) ? forever : std::chrono::milliseconds(200);
  auto speaker = std::async(std::launch::async, as_rank, 1, nullptr);
  auto listener = std::async(std::launch::async, as_rank, 0, &heard);
  attempt([&] { speaker.get(); });
  listener.get();
}

Strings seeds() {
  Strings all;
  for (std::size_t scene = 0; scene < scenes.size(); ++scene) {
    Hearing heard;
    play(scene, heard);
    all.push_back(static_cast<char>(scene) + join(heard.blanks));
  }
  return all;
}

/// The last scene's last record names a lender that is no rank.
Strings hard_cases() {
  return {static_cast<char>(scenes.size() - 1) + join({"", "", "", std::string(11, 0) + "\x80"})};
}

void run(std::string_view input) {
  const std::size_t scene = decode<std::uint8_t>(input) % scenes.size();
  Hearing heard{split(input.substr(1))};
  play(scene, heard);
}

[[maybe_unused]] const bool added = add_targets({{"records", {seeds, run, 200, hard_cases}}});

}  // namespace

// The linker sends the library's calls of Call::gather_bytes to the second of these.
Strings gather(group::Call& call, const std::string& own) asm("__real_" GATHER_SYMBOL);
Strings gather_changed(group::Call& call, const std::string& own) asm("__wrap_" GATHER_SYMBOL);

Strings gather_changed(group::Call& call, const std::string& own) {
  Strings records = gather(call, own);
  if (hearing != nullptr && records.size() > 1) hearing->change(records[1]);
  return records;
}

}  // namespace tensorbus::fuzz
