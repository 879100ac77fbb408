// The oracle is the host's reducers, which vectors_test.cpp checks against plain arithmetic.
#include "memory/queued.hpp"

#include <array>
#include <cstring>
#include <limits>

#include "device/registry.hpp"
#include "memory/segment.hpp"
#include "plain_reduction.hpp"
#include "support.hpp"

namespace test {
namespace {

using Offsets = std::vector<std::size_t>;
using Kind = tb::WordChange::Kind;

std::byte* at(std::uint8_t* base, std::size_t offset) {
  return reinterpret_cast<std::byte*>(base + offset);
}

template <class Address>
std::vector<Address> addresses(std::uint8_t* base, const Offsets& offsets) {
  std::vector<Address> result;
  for (const std::size_t offset : offsets) result.push_back(at(base, offset));
  return result;
}

/// Half of it any bits, and half numbers whose sums round.
Bytes awkward_memory(tb::DType dtype, std::size_t bytes) {
  Bytes memory = random_operands(dtype, bytes);
  const Bytes noise = random_bytes(bytes);
  for (std::size_t index = 0; index < bytes; ++index) {
    if (index / 64 % 2 == 0) memory[index] = noise[index];
  }
  return memory;
}

/// Work in one buffer, beside what the buffer should become. All of it is compared.
class Queued : public OnDevice {
 protected:
  /// A refused call may leave earlier work queued on the buffer.
  void TearDown() override {
    if (buffer) device().synchronize();
  }

  void start(Bytes contents) {
    tb::load_queued_kernels(backend());
    buffer.emplace(device(), contents);
    expected = std::move(contents);
  }

  static tb::Backend& backend() { return tb::Backend::of(device()); }
  [[nodiscard]] tb::Queue queue() const { return {&backend(), nullptr, stop}; }

  tb::Move move(std::size_t to, std::size_t from, std::size_t bytes) {
    std::memcpy(expected.data() + to, expected.data() + from, bytes);
    return {at(buffer->data(), to), at(buffer->data(), from), static_cast<std::int64_t>(bytes)};
  }

  void fold(const Offsets& to, const Offsets& from, std::int64_t count, tb::DType dtype,
            tb::ReduceOp op) {
    tb::reducer_for(dtype, op)({addresses<std::byte*>(expected.data(), to),
                                addresses<const std::byte*>(expected.data(), from), count});
    tb::queue_fold(queue(),
                   {addresses<std::byte*>(buffer->data(), to),
                    addresses<const std::byte*>(buffer->data(), from), count},
                   dtype, op);
  }

  /// Each change has a slot of 16 bytes: the word, and then what it held.
  template <class T>
  void change(T before, tb::WordChange change, T after) {
    const std::size_t slot = 16 * slots++;
    const std::uint64_t bits = tb::detail::Word::of(before).bits;
    const tb::WordChange store{Kind::update, tb::AtomicOp::exchange, tb::detail::Word::of(before)};
    tb::queue_change(queue(), at(buffer->data(), slot), store, nullptr);
    tb::queue_change(queue(), at(buffer->data(), slot), change,
                     reinterpret_cast<std::uint64_t*>(buffer->data() + slot + 8));
    std::memcpy(&expected.at(slot), &after, sizeof after);
    std::memcpy(&expected.at(slot + 8), &bits, sizeof bits);
  }

  template <class T>
  void update(T before, tb::AtomicOp op, T value, T after) {
    change(before, {Kind::update, op, tb::detail::Word::of(value)}, after);
  }

  template <class T>
  void change_in_every_way() {
    using enum tb::AtomicOp;
    using Word = tb::detail::Word;
    const auto big = static_cast<T>(std::numeric_limits<T>::max() / 2);
    const auto odd = static_cast<T>(-6);
    update<T>(big, add, big, big + big);
    update<T>(5, exchange, odd, odd);
    update<T>(5, min, odd, std::min<T>(5, odd));
    update<T>(odd, max, 5, std::max<T>(5, odd));
    change<T>(odd, {Kind::load, add, Word::of(big)}, odd);
    change<T>(odd, {Kind::compare_exchange, add, Word::of(big), Word::of(odd).bits}, big);
    change<T>(5, {Kind::compare_exchange, add, Word::of(big), Word::of(odd).bits}, 5);
    if constexpr (std::is_integral_v<T>) {
      update<T>(12, bitwise_and, odd, 12 & odd);
      update<T>(12, bitwise_or, odd, 12 | odd);
      update<T>(12, bitwise_xor, odd, 12 ^ odd);
    } else {
      const T nan = std::numeric_limits<T>::quiet_NaN();
      const T tiny = std::numeric_limits<T>::denorm_min();
      update<T>(5, min, nan, nan);
      update<T>(nan, max, 5, nan);
      update<T>(tiny, add, tiny, 2 * tiny);
    }
  }

  testing::AssertionResult outcome() {
    backend().call(&tb_plugin::synchronize_stream, nullptr);
    return same_bytes(buffer->read(), expected);
  }

  std::optional<Buffer> buffer;
  Bytes expected;
  const std::uint32_t* stop = nullptr;
  std::size_t slots = 0;
};

TEST_P(Queued, MovesAnyLengthBetweenAnyAlignments) {
  constexpr std::size_t room = 128;
  const std::array<std::size_t, 12> lengths{0, 1, 4, 8, 15, 16, 17, 31, 32, 47, 48, 100};
  start(random_bytes((256 * lengths.size() + 1) * room));
  std::vector<tb::Move> moves;
  for (std::size_t index = 0; index < 256 * lengths.size(); ++index) {
    moves.push_back(move((index + 1) * room + index % 16, index / 16 % 16, lengths[index / 256]));
    if (moves.size() == tb::most_operands) tb::queue_moves(queue(), std::exchange(moves, {}));
  }
  EXPECT_TRUE(outcome());
}

TEST_P(Queued, MovesMoreTilesThanThereAreBlocks) {
  const std::size_t large = device().properties().multiprocessor_count * 100'003;
  start(random_bytes(4 * large + 65536));
  const std::size_t next = large / 16 * 16 + 64;
  tb::queue_moves(queue(), std::array{move(next + 3, 3, large), move(4 * next, 7, 3),
                                      move(2 * next + 1, 12, large), move(3 * next, 0, 16384)});
  EXPECT_TRUE(outcome());
}

TEST_P(Queued, FoldsEveryDtypeInEveryWayToTheBitsOfTheHost) {
  constexpr std::size_t room = 16384;
  for (const tb::DType dtype : reducible_dtypes()) {
    SCOPED_TRACE(dtype.name());
    const std::size_t size = dtype.bits / 8U;
    start(awkward_memory(dtype, 15 * room));
    std::size_t to = 3 * room + size;
    for (const tb::ReduceOp op : reductions_of(dtype)) {
      const auto count = static_cast<std::int64_t>(room / size - 2);
      fold({to}, {size, room + size, 2 * room + size}, count, dtype, op);
      to += room;
    }
    EXPECT_TRUE(outcome());
  }
}

TEST_P(Queued, FoldsInPlaceAndWhereOperandsLieDifferently) {
  using enum tb::ReduceOp;
  const std::size_t room = device().properties().multiprocessor_count * 65536;
  const std::array<std::pair<tb::DType, tb::ReduceOp>, 6> cases{{{tb::float32, sum},
                                                                 {tb::bfloat16, avg},
                                                                 {tb::float16, sum},
                                                                 {tb::int8, max},
                                                                 {tb::int64, avg},
                                                                 {tb::complex64, prod}}};
  for (const auto& [dtype, op] : cases) {
    SCOPED_TRACE(dtype.name());
    const std::size_t size = dtype.bits / 8U;
    const auto count = static_cast<std::int64_t>(room / size - 9);
    start(random_operands(dtype, 7 * room));
    fold({0, room}, {0, room}, count, dtype, op);
    fold({2 * room + size}, {0, 3 * room + 2 * size, 4 * room}, count, dtype, op);
    fold({5 * room + 2 * size}, {3 * room}, count, dtype, op);
    fold({6 * room + size}, {size, 3 * room + size}, 1, dtype, op);
    fold({6 * room}, {0}, 0, dtype, op);
    EXPECT_TRUE(outcome());
  }
}

TEST_P(Queued, TakesTheMostOperandsAndNoMore) {
  Offsets offsets;
  while (offsets.size() < tb::most_operands) offsets.push_back(offsets.size() * 256);
  for (const tb::DType dtype : {tb::float32, tb::int64, tb::uint8}) {
    start(random_operands(dtype, (offsets.size() + 1) * 256));
    fold(offsets, offsets, 32, dtype, tb::ReduceOp::avg);
    EXPECT_TRUE(outcome()) << dtype.name();
  }
  offsets.push_back(offsets.size() * 256);
  EXPECT_ERROR(tb::InvalidArgument, "64 sources", fold({0}, offsets, 1, tb::int8, {}));
  EXPECT_ERROR(tb::InvalidArgument, "aligned", fold({0}, {18}, 1, tb::float32, {}));
}

TEST_P(Queued, ChangesWordsAsTheHostDoes) {
  start(random_bytes(1024));
  change_in_every_way<std::int32_t>();
  change_in_every_way<std::uint32_t>();
  change_in_every_way<std::int64_t>();
  change_in_every_way<std::uint64_t>();
  change_in_every_way<float>();
  change_in_every_way<double>();
  EXPECT_TRUE(outcome());
  EXPECT_ERROR(tb::InvalidArgument, "has only", update(1.0, tb::AtomicOp::bitwise_or, 1.0, 1.0));
}

TEST_P(Queued, DoesNothingOnceStopped) {
  const auto page = tb::Segment::allocate(tb::host_backend(), 65536);
  void* on_device = nullptr;
  backend().call(&tb_plugin::register_host, page->address(), 65536U, &on_device);
  stop = static_cast<const std::uint32_t*>(on_device);
  for (const std::uint32_t stopped : {0U, 1U}) {
    std::memcpy(page->address(), &stopped, sizeof stopped);
    start(random_bytes(4096));
    tb::queue_moves(queue(), std::array{move(1024, 2048, 100)});
    fold({3072}, {2048, 2560}, 100, tb::float32, tb::ReduceOp::sum);
    update(1, tb::AtomicOp::add, 2, 3);
    if (stopped != 0) expected = random_bytes(4096);
    EXPECT_TRUE(outcome());
  }
  backend().call(&tb_plugin::unregister_host, page->address());
}

ON_EVERY_ACCELERATOR(Queued);

}  // namespace
}  // namespace test
