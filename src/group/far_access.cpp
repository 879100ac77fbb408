#include "group/far_access.hpp"

#include <algorithm>

#include "base/checked.hpp"
#include "base/codec.hpp"
#include "base/word.hpp"
#include "device/registry.hpp"
#include "group/bridge.hpp"
#include "group/device_words.hpp"
#include "group/question.hpp"
#include "group/remote.hpp"
#include "group/waiter.hpp"
#include "group/words.hpp"
#include "memory/lane.hpp"

namespace tensorbus::group {
namespace {

constexpr std::int64_t piece_bytes = 512 * kibibyte;
/// A put waits rather than leave more than this many pieces unanswered.
constexpr std::size_t most_awaited = 32;

Tensor view_at(Backend& backend, std::byte* data, Geometry geometry) {
  const MemoryKind kind = backend.is_host() ? MemoryKind::host : MemoryKind::device;
  return View{std::make_shared<Storage>(Storage{&backend, kind, true}), data, std::move(geometry)}
      .tensor();
}

/// A word moves in one access. A device's copy is on a stream of its own, since the default one may
/// be waiting for the very rank that has asked.
void move_now(const Tensor& to, const Tensor& from) {
  const Device device = to.device().is_host() ? from.device() : to.device();
  if (!device.is_host()) {
    const std::shared_ptr<Lane> lane = Lane::borrow(Backend::of(device));
    return copy(to, from, {.stream = Stream(device, lane->stream())});
  }
  const View& place = View::of(to);
  const View& source = View::of(from);
  const auto bits = static_cast<std::size_t>(place.geometry.dtype.element_bits());
  if (to.size() == 1 && bits % 8 == 0 && move_word(place.data, source.data, bits / 8)) return;
  copy(to, from);
}

Tensor view_of_packed(const std::string& packed, const Geometry& like) {
  Geometry geometry = Geometry::contiguous(like.shape, like.dtype);
  if (geometry.nbytes() != std::ssize(packed)) {
    fail<Corrupt>("{} bytes came for elements of {}", packed.size(), geometry.nbytes());
  }
  auto* data = reinterpret_cast<std::byte*>(const_cast<char*>(packed.data()));
  return view_at(host_backend(), data, std::move(geometry));
}

std::string pack(const Tensor& tensor) {
  std::string packed(static_cast<std::size_t>(tensor.nbytes()), '\0');
  move_now(view_of_packed(packed, View::of(tensor).geometry), tensor);
  return packed;
}

/// Halves the two along their first long dimension, in whole bytes, until they are small enough.
template <class Visit>
void in_pieces(const Tensor& one, const Tensor& other, const Visit& visit) {
  if (one.nbytes() <= piece_bytes) return visit(one, other);
  const auto shape = one.shape();
  if (shape.size() > 1 && one.is_contiguous() && other.is_contiguous()) {
    return in_pieces(one.reshape({-1}), other.reshape({-1}), visit);
  }
  const auto length = std::ranges::find_if(shape, [](std::int64_t size) { return size > 1; });
  const auto dimension = static_cast<int>(length - shape.begin());
  const std::int64_t half = *length > 16 ? *length / 16 * 8 : *length / 2;
  in_pieces(one.slice(dimension, 0, half), other.slice(dimension, 0, half), visit);
  in_pieces(one.slice(dimension, half, *length), other.slice(dimension, half, *length), visit);
}

void check_pair(const Tensor& destination, const Tensor& source) {
  const Geometry& to = View::of(destination).geometry;
  if (!destination.writable()) fail<PermissionDenied>("the destination is read-only");
  if (to.dtype != source.dtype() || !std::ranges::equal(to.shape, source.shape())) {
    fail<InvalidArgument>("the destination has shape {} and dtype {}, and the source {} and {}",
                          show_list(to.shape), to.dtype.name(), show_list(source.shape()),
                          source.dtype().name());
  }
  if (to.may_repeat_elements()) fail<InvalidArgument>("the elements of the destination overlap");
}

/// Also returns true if the rank leaves without answering.
bool await(Waiter& waiter, World& world, int rank, const Reply& reply) {
  const auto is_settled = [&] {
    return reply.has_come || world.life_of(rank) == sync::Life::closed;
  };
  return waiter.wait(world.seat(world.rank()).bell, is_settled,
                     [] { return std::optional<int>(); });
}

/// What is written to a rank that has left is dropped, since nothing could read it.
enum class Need : std::uint8_t { nothing, completion, answer };

/// It may be null unless the answer is needed.
std::shared_ptr<const Reply> ask(const FarCopy& copy, const Question& question, Need need) {
  World& world = copy.team.world();
  Bridge& bridge = *world.bridge();
  std::shared_ptr<const Reply> reply = bridge.ask(copy.rank, encode(question));
  if (need == Need::nothing && bridge.count_awaited(copy.rank) <= most_awaited) return nullptr;
  Waiter waiter(copy.team, forever);
  static_cast<void>(await(waiter, world, copy.rank, *reply));
  if (!reply->has_come.load(std::memory_order_acquire)) {  // Acquire: "answered"
    if (need != Need::answer) return nullptr;
    fail<PeerDied>("rank {} of the group has left, and its memory has gone with it", copy.rank);
  }
  if (!reply->refusal) return reply;
  static_cast<void>(bridge.take_refusal());
  fail_as(*reply->refusal, reply->body);
}

Question about_word(const FarCopy& copy, const std::byte* word, const WordChange& change) {
  return {
      Question::Kind::change, copy.region.id, word - copy.region.own, {change.value.dtype}, change};
}

Question about(const FarCopy& copy, Question::Kind kind, const Tensor& symmetric) {
  const View& view = View::of(symmetric);
  return {kind, copy.region.id, view.data - copy.region.own, view.geometry};
}

}  // namespace

void put_far(const FarCopy& copy, const Tensor& destination, const Tensor& source, bool waits) {
  check_pair(destination, source);
  std::int64_t left = destination.size();
  in_pieces(destination, source, [&](const Tensor& to, const Tensor& from) {
    Question question = about(copy, Question::Kind::put, to);
    question.packed = pack(from);
    left -= to.size();
    ask(copy, question, waits && left == 0 ? Need::completion : Need::nothing);
  });
}

void get_far(const FarCopy& copy, const Tensor& destination, const Tensor& source) {
  check_pair(destination, source);
  in_pieces(destination, source, [&](const Tensor& to, const Tensor& from) {
    const auto reply = ask(copy, about(copy, Question::Kind::get, from), Need::answer);
    move_now(to, view_of_packed(reply->body, View::of(to).geometry));
  });
}

detail::Word change_far(const FarCopy& copy, const std::byte* word, const WordChange& change) {
  const auto reply = ask(copy, about_word(copy, word, change), Need::answer);
  return {change.value.dtype, decode<std::uint64_t>(reply->body)};
}

void signal_far(const FarCopy& copy, const std::byte* word, const WordChange& change, bool waits) {
  Question question = about_word(copy, word, change);
  question.kind = Question::Kind::signal;
  ask(copy, question, waits ? Need::completion : Need::nothing);
}

void finish_far_puts(Team& team, Duration timeout) {
  Bridge& bridge = *team.world().bridge();
  Waiter waiter(team, timeout);
  for (const auto& [rank, reply] : bridge.last_awaited()) {
    if (!await(waiter, team.world(), rank, *reply)) {
      team.world().raise(failure_of(Cause::timed_out, team.world().rank(), rank));
    }
  }
  if (const auto refused = bridge.take_refusal()) fail_as(*refused->refusal, refused->body);
}

std::string answer_access(World& world, std::string_view words) {
  auto question = decode<Question>(words);
  const std::optional<Exposed> exposed = world.exposures().find(question.region);
  using enum Question::Kind;
  if (question.kind > signal || question.change.kind > WordChange::Kind::compare_exchange) {
    fail<Corrupt>("a question is of no known kind");
  }
  if (!exposed && (question.kind == put || question.kind == signal)) return {};
  if (!exposed) fail<PeerDied>("it has left the team that made that memory");
  Geometry& geometry = question.geometry;
  geometry.check();
  if (geometry.nbytes() > piece_bytes) fail<Corrupt>("a piece has {} bytes", geometry.nbytes());
  const auto [begin, end] = geometry.extent();
  std::byte* first = exposed->reach(checked_add(question.offset, begin), end - begin) - begin;
  if (question.kind == change || question.kind == signal) {
    with_word_type(geometry.dtype, [&]<class T>(T) { as_word<T>(first, "target"); });
    if (geometry.size() != 1) fail<Corrupt>("an atomic names {} elements", geometry.size());
    check_op(question.change.op, geometry.dtype);
    question.change.value.dtype = geometry.dtype;
    return encode(exposed->backend->is_host()
                      ? change_on_host(first, question.change).bits
                      : change_on_device(world, *exposed->backend, first, question.change).bits);
  }
  const Tensor own = view_at(*exposed->backend, first, geometry);
  if (question.kind == get) return pack(own);
  move_now(own, view_of_packed(question.packed, geometry));
  return {};
}

}  // namespace tensorbus::group
