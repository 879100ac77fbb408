#include <algorithm>

#include "base/checked.hpp"
#include "group/device_words.hpp"
#include "group/far_collectives.hpp"
#include "memory/host_cast.hpp"
#include "memory/identity_element.hpp"

namespace tensorbus::group {
namespace {

/// Up to this much is not worth the relay's extra steps.
constexpr std::int64_t gathered_bytes = 8 * kibibyte;

/// What both ways of reducing have.
class Terms {
 public:
  Terms(Call& call, const Buffer& source, const Buffer& destination, const Signature& signature)
      : call_(call),
        hosts_(call.team().hosts()),
        source_(source),
        destination_(destination),
        signature_(signature),
        op_(static_cast<ReduceOp>(signature.op)),
        element_(source.bytes_of(1)) {}

 protected:
  [[nodiscard]] bool wants_result(int rank) const noexcept {
    return call_.operation() != Operation::reduce || rank == signature_.root;
  }

  void ship_result(Stretch stretch) const {
    if (call_.operation() != Operation::reduce) return call_.ship_to_all(stretch);
    call_.ship(hosts_.of(signature_.root), stretch);
  }

  void take_step(bool is_first) const { is_first ? call_.open(signature_) : call_.step(); }

  Call& call_;
  const Hosts& hosts_;
  const Buffer& source_;
  const Buffer& destination_;
  const Signature& signature_;
  ReduceOp op_;
  std::int64_t element_;
};

/// Each rank gets every term of what it wants, and folds them itself. One step does a piece.
class Gathering : Terms {
 public:
  using Terms::Terms;

  void run() const {
    const bool scatters = call_.operation() == Operation::reduce_scatter;
    const std::int64_t bytes = scatters ? destination_.bytes : source_.bytes;
    const std::int64_t piece = std::min(Slot::bulk_bytes / (scatters ? call_.size() : 1) / 64 * 64,
                                        round_up(bytes + 1, 64));
    for (std::int64_t at = 0; at < std::max(bytes, 1L); at += piece) {
      const std::int64_t length = std::min(piece, bytes - at);
      for (int lane = 0; lane < (scatters ? call_.size() : 1); ++lane) {
        const Stretch staged{call_.bulk() + lane * piece, length};
        read_out(source_, lane * bytes + at, staged);
        scatters ? call_.ship(hosts_.of(lane), staged) : ship_result(staged);
      }
      take_step(at == 0);
      if (length > 0 && wants_result(call_.rank()))
        fold(scatters ? call_.rank() * piece : 0, at, length);
    }
  }

 private:
  // For a device, the result passes through the slot that this rank has yet to fill.
  void fold(std::int64_t lane, std::int64_t at, std::int64_t length) const {
    std::vector<const std::byte*>& terms = call_.team().collectives().sources;
    for (int rank = 0; rank < call_.size(); ++rank) terms.data()[rank] = call_.bulk_of(rank) + lane;
    const bool is_direct = destination_.backend().is_host();
    std::byte* const result = is_direct ? destination_.data + at : call_.bulk();
    reducer_for(source_.dtype, op_)({{&result, 1}, terms, length / element_});
    if (!is_direct) write_in(destination_, at, result, length);
  }
};

/// A station is a run of ranks on one host. Its first rank folds the station's terms onto what the
/// station before it made, a piece behind that one. So a host sends one partial result, however
/// many ranks it has, and the order of the fold is still that of the ranks.
class Relay : Terms {
 public:
  Relay(Call& call, const Buffer& source, const Buffer& destination, const Signature& signature)
      : Terms(call, source, destination, signature),
        widens_((source.dtype == float16 || source.dtype == bfloat16) && op_ <= ReduceOp::prod),
        carried_(widens_ ? float32 : source.dtype),
        carried_element_(carried_.element_bits() / 8),
        piece_(half_slot / carried_element_) {
    for (int rank = 0; rank < call.size(); ++rank) {
      if (rank == 0 || hosts_.of(rank) != hosts_.of(rank - 1)) firsts_.push_back(rank);
      if (rank == call.rank()) station_ = std::ssize(firsts_) - 1;
    }
    stations_ = std::ssize(firsts_);
    firsts_.push_back(call.size());
  }

  /// Whether a partial result loses nothing.
  [[nodiscard]] static bool suits(DType dtype, ReduceOp op) noexcept {
    if (dtype == float16 || dtype == bfloat16 || dtype == float32 || dtype == float64) return true;
    return op != ReduceOp::avg && (dtype.code == int8.code || dtype.code == uint8.code);
  }

  void run() {
    const std::int64_t pieces = divide_up(source_.count, piece_);
    for (std::int64_t step = 0; step < pieces + stations_; ++step) {
      stage(step - station_);
      take_step(step == 0);
      if (call_.rank() == first_of(station_)) fold(step - station_);
      if (wants_result(call_.rank())) collect(step - stations_);
    }
  }

 private:
  /// The first half has a rank's terms, and the second what it has folded.
  static constexpr std::int64_t half_slot = Slot::bulk_bytes / 2;

  [[nodiscard]] int first_of(std::int64_t station) const noexcept {
    return firsts_.data()[station];
  }
  [[nodiscard]] std::int64_t count_of(std::int64_t piece) const noexcept {
    return piece < 0 ? 0 : std::clamp<std::int64_t>(source_.count - piece * piece_, 0, piece_);
  }

  void convert(DType from, DType to, std::byte* place, const std::byte* values,
               std::int64_t count) const {
    converter_for(Conversion::between(to, from), count)(place, values, count, Stores::cached);
  }

  void stage(std::int64_t piece) {
    const std::int64_t count = count_of(piece);
    if (count == 0) return;
    if (widens_) spare_.resize(half_slot);
    read_out(source_, piece * piece_ * element_,
             {widens_ ? spare_.data() : call_.bulk(), count * element_});
    if (widens_) convert(source_.dtype, carried_, call_.bulk(), spare_.data(), count);
  }

  void fold(std::int64_t piece) {
    const std::int64_t count = count_of(piece);
    if (count == 0) return;
    const bool is_last = station_ == stations_ - 1;
    std::vector<const std::byte*> terms;
    if (station_ > 0) terms.push_back(call_.bulk_of(first_of(station_ - 1)) + half_slot);
    for (int rank = call_.rank(); rank < first_of(station_ + 1); ++rank) {
      terms.push_back(call_.bulk_of(rank));
    }
    // An average divides by the number of its terms.
    if (is_last && op_ == ReduceOp::avg)
      terms.resize(static_cast<std::size_t>(call_.size()), nothing());
    std::byte* const sent = call_.bulk() + half_slot;
    std::byte* const folded = is_last && widens_ ? spare_.data() : sent;
    const ReduceOp op = op_ == ReduceOp::avg && !is_last ? ReduceOp::sum : op_;
    reducer_for(carried_, op)({{&folded, 1}, terms, count});
    if (folded != sent) convert(carried_, source_.dtype, sent, folded, count);
    if (is_last) return ship_result({sent, count * element_});
    call_.ship(hosts_.of(first_of(station_ + 1)), {sent, count * carried_element_});
  }

  void collect(std::int64_t piece) const {
    write_in(destination_, piece * piece_ * element_,
             call_.bulk_of(first_of(stations_ - 1)) + half_slot, count_of(piece) * element_);
  }

  /// A piece of negative zeros, which change no sum.
  [[nodiscard]] const std::byte* nothing() {
    const std::vector<std::byte> zero = element_of(-0.0, carried_);
    while (std::ssize(zeros_) < half_slot) zeros_.insert(zeros_.end(), zero.begin(), zero.end());
    return zeros_.data();
  }

  /// The halves are accumulated in float32.
  bool widens_;
  DType carried_;
  std::int64_t carried_element_;
  /// In elements.
  std::int64_t piece_;
  /// The first rank of each station, and then the team's size.
  std::vector<int> firsts_;
  std::int64_t stations_ = 0;
  std::int64_t station_ = 0;
  std::vector<std::byte> spare_;
  std::vector<std::byte> zeros_;
};

}  // namespace

// Between two ranks, each already sends each byte once.
void reduce_across(Call& call, const Buffer& source, const Buffer& destination,
                   const Signature& signature) {
  if (call.size() > 2 && source.bytes > gathered_bytes &&
      call.operation() != Operation::reduce_scatter &&
      Relay::suits(source.dtype, static_cast<ReduceOp>(signature.op))) {
    return Relay(call, source, destination, signature).run();
  }
  Gathering(call, source, destination, signature).run();
}

}  // namespace tensorbus::group
