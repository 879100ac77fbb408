#include "trial_maker.hpp"

#include <bit>
#include <map>
#include <numeric>

namespace test {
namespace {

using tb::Group;
using tb::Tensor;

std::size_t bytes_in(std::size_t count, tb::DType dtype) { return count * (dtype.bits / 8U); }

tb::Shape counts_of(const std::vector<std::size_t>& lengths, tb::DType dtype) {
  tb::Shape counts;
  for (const std::size_t bytes : lengths) {
    counts.push_back(static_cast<std::int64_t>(bytes / bytes_in(1, dtype)));
  }
  return counts;
}

/// Half the ranks that could use a call's one-tensor form do so.
bool takes_short_form(const Group& group, const Tensor& destination, const Tensor& source) {
  return destination.data<void>() == source.data<void>() && group.rank() % 2 == 0;
}

}  // namespace

const char* name_of(Collective collective) {
  constexpr std::array names{"broadcast",  "all_gather",        "uneven_all_gather",
                             "all_to_all", "uneven_all_to_all", "all_reduce",
                             "reduce",     "reduce_scatter"};
  return names.at(static_cast<std::size_t>(collective));
}

TrialMaker::TrialMaker(int ranks)
    : ranks_(static_cast<std::size_t>(ranks)),
      random_(static_cast<std::uint64_t>(GTEST_FLAG_GET(random_seed)) * 1000 + ranks_) {}

Trial TrialMaker::make(Collective collective, tb::DType dtype, std::size_t count, tb::ReduceOp op) {
  Trial trial;
  switch (collective) {
    case Collective::broadcast: trial = broadcast(dtype, count); break;
    case Collective::all_gather: trial = all_gather(dtype, count, true); break;
    case Collective::uneven_all_gather: trial = all_gather(dtype, count, false); break;
    case Collective::all_to_all: trial = all_to_all(dtype, count, true); break;
    case Collective::uneven_all_to_all: trial = all_to_all(dtype, count, false); break;
    case Collective::all_reduce: trial = all_reduce(dtype, count, op); break;
    case Collective::reduce: trial = reduce(dtype, count, op); break;
    case Collective::reduce_scatter: trial = reduce_scatter(dtype, count, op); break;
  }
  trial.dtype = dtype;
  trial.description = std::string(name_of(collective)) + " of " + std::to_string(count) + " " +
                      dtype.name() + trial.description;
  return trial;
}

// Sources are stretches of a few pools, because making each afresh takes longer than the calls.
ByteSpan TrialMaker::source(tb::DType dtype, std::size_t bytes) {
  constexpr std::size_t starts = 4096;
  static std::map<std::pair<std::string, std::size_t>, Bytes> pools;
  const std::size_t needed = bytes + bytes_in(starts, dtype);
  auto pool = pools.lower_bound({dtype.name(), needed});
  if (pool == pools.end() || pool->first.first != dtype.name()) {
    const std::size_t size = std::bit_ceil(needed);
    pool = pools.emplace(std::pair(dtype.name(), size), random_operands(dtype, size)).first;
  }
  return ByteSpan(pool->second).subspan(bytes_in(below(starts), dtype), bytes);
}

TrialMaker::Lengths TrialMaker::lengths(tb::DType dtype, std::size_t count, bool even) {
  Lengths lengths(ranks_, bytes_in(count, dtype));
  if (even) return lengths;
  for (std::size_t& length : lengths) {
    length = bytes_in(one_of(std::array{std::size_t{0}, count, below(count + 1)}), dtype);
  }
  return lengths;
}

Trial TrialMaker::broadcast(tb::DType dtype, std::size_t count) {
  const std::size_t root = below(ranks_);
  const std::size_t bytes = bytes_in(count, dtype);
  const ByteSpan sent = source(dtype, bytes);
  Trial trial{.description = " from " + std::to_string(root), .in_place = Trial::InPlace::always};
  trial.parts.assign(ranks_, {{}, bytes, {sent}});
  trial.parts[root].source = sent;
  trial.call = [root](const Group& group, const Tensor& tensor, const Tensor&, const On& on) {
    group.broadcast(tensor, static_cast<int>(root), {.stream = on});
  };
  return trial;
}

Trial TrialMaker::all_gather(tb::DType dtype, std::size_t count, bool even) {
  const Lengths blocks = lengths(dtype, count, even);
  Trial trial;
  std::vector<ByteSpan> all;
  std::size_t total = 0;
  for (const std::size_t bytes : blocks) {
    trial.parts.push_back({.source = all.emplace_back(source(dtype, bytes)), .source_at = total});
    total += bytes;
  }
  for (Trial::Part& part : trial.parts) {
    part.destination_bytes = total;
    part.result = all;
  }
  trial.call = [even, counts = counts_of(blocks, dtype)](const Group& group, const Tensor& to,
                                                         const Tensor& from, const On& on) {
    even ? group.all_gather(to, from, {.stream = on})
         : group.all_gather(to, from, counts, {.stream = on});
  };
  return trial;
}

Trial TrialMaker::all_to_all(tb::DType dtype, std::size_t count, bool even) {
  Trial trial{.in_place = even ? Trial::InPlace::allowed : Trial::InPlace::never};
  trial.parts.resize(ranks_);
  std::vector<tb::Shape> sent;
  std::vector<tb::Shape> received(ranks_);
  for (Trial::Part& sender : trial.parts) {
    const Lengths blocks = lengths(dtype, count, even);
    sent.push_back(counts_of(blocks, dtype));
    sender.source = source(dtype, std::accumulate(blocks.begin(), blocks.end(), std::size_t{0}));
    for (std::size_t to = 0, at = 0; to < ranks_; at += blocks[to++]) {
      trial.parts[to].result.push_back(sender.source.subspan(at, blocks[to]));
      trial.parts[to].destination_bytes += blocks[to];
      received[to].push_back(sent.back()[to]);
    }
  }
  trial.call = [=](const Group& group, const Tensor& to, const Tensor& from, const On& on) {
    const auto rank = static_cast<std::size_t>(group.rank());
    even ? group.all_to_all(to, from, {.stream = on})
         : group.all_to_all(to, from, received[rank], sent[rank], {.stream = on});
  };
  return trial;
}

Trial TrialMaker::reduction(tb::DType dtype, std::size_t count, tb::ReduceOp op) {
  std::vector<ByteSpan> sources(ranks_);
  for (ByteSpan& own : sources) own = source(dtype, bytes_in(count, dtype));
  Trial trial{.description = " by " + std::string(to_string(op)),
              .computed = std::make_shared<Bytes>(reduce_plainly(sources, dtype, op))};
  for (const ByteSpan& own : sources) trial.parts.push_back({own, own.size(), {*trial.computed}});
  return trial;
}

Trial TrialMaker::all_reduce(tb::DType dtype, std::size_t count, tb::ReduceOp op) {
  Trial trial = reduction(dtype, count, op);
  trial.call = [op](const Group& group, const Tensor& to, const Tensor& from, const On& on) {
    takes_short_form(group, to, from) ? group.all_reduce(to, {.op = op, .stream = on})
                                      : group.all_reduce(to, from, {.op = op, .stream = on});
  };
  return trial;
}

Trial TrialMaker::reduce(tb::DType dtype, std::size_t count, tb::ReduceOp op) {
  Trial trial = reduction(dtype, count, op);
  const std::size_t root = below(ranks_);
  for (std::size_t rank = 0; rank < ranks_; ++rank) {
    if (rank != root) trial.parts[rank].result.clear();
  }
  trial.description += " to " + std::to_string(root);
  trial.call = [op, root](const Group& group, const Tensor& to, const Tensor& from, const On& on) {
    takes_short_form(group, to, from)
        ? group.reduce(to, static_cast<int>(root), {.op = op, .stream = on})
        : group.reduce(to, from, static_cast<int>(root), {.op = op, .stream = on});
  };
  return trial;
}

Trial TrialMaker::reduce_scatter(tb::DType dtype, std::size_t count, tb::ReduceOp op) {
  Trial trial = reduction(dtype, count * ranks_, op);
  const std::size_t block = bytes_in(count, dtype);
  for (std::size_t rank = 0; rank < ranks_; ++rank) {
    Trial::Part& part = trial.parts[rank];
    part.destination_bytes = block;
    part.destination_at = rank * block;
    part.result = {part.result[0].subspan(rank * block, block)};
  }
  trial.call = [op](const Group& group, const Tensor& to, const Tensor& from, const On& on) {
    group.reduce_scatter(to, from, {.op = op, .stream = on});
  };
  return trial;
}

}  // namespace test
