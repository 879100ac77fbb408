// What a rank on another host sends: questions, mirrored memory, answers, and news of its fate.
#include <algorithm>

#include "group/far_access.hpp"
#include "group/far_rank.hpp"
#include "group/question.hpp"
#include "group/world.hpp"
#include "network.hpp"

namespace tensorbus::fuzz {
namespace {

using namespace group;

constexpr std::uint64_t region = 1;
constexpr std::int64_t region_bytes = 2048;
constexpr char fence = '#';

World& world() {
  static World world("g", Block::create(world_bytes(2)), 0, 2, {}, {.hosts = {0, 1}});
  return world;
}

/// The region, between two fences of its own size.
class Fenced : Immovable {
 public:
  Fenced() {
    bytes_.fill(fence);
    std::fill_n(bytes_.data() + region_bytes, region_bytes, 0);
    const Memory start(reinterpret_cast<std::byte*>(bytes_.data()) + region_bytes, [](void*) {});
    token_ = world().exposures().add(region, {&Backend::of(Device()), start, region_bytes});
  }
  ~Fenced() {
    const std::string whole(region_bytes, fence);
    const std::string_view all(bytes_.data(), bytes_.size());
    check(all.starts_with(whole) && all.ends_with(whole), "nothing is written outside the region");
  }

 private:
  alignas(128) std::array<char, 3 * region_bytes> bytes_{};
  Exposures::Token token_;
};

Strings question_seeds() {
  using enum Question::Kind;
  const Geometry strided{int16, {2, 2}, {1022, -1}};
  const WordChange add{WordChange::Kind::update, AtomicOp::add, detail::Word::of(1)};
  const WordChange swap{WordChange::Kind::compare_exchange, {}, detail::Word::of(1.0), 0};
  return {encode(Question{put, region, 2, strided, {}, "abcdefgh"}),
          encode(Question{put, region, region_bytes - 8, {int64}, {}, "abcdefgh"}),
          encode(Question{get, region, 2, strided}),
          encode(Question{get, region, region_bytes - 4, {float4_e2m1fn, {8}, {1}}}),
          encode(Question{change, region, region_bytes - 8, {float64}, swap}),
          encode(Question{signal, region, 4, {int32}, add})};
}

/// These were once taken for a put, a swap and a load.
Strings question_hard_cases() {
  using enum Question::Kind;
  return {encode(Question{Question::Kind{4}, region, 0, {int8}, {}, "a"}),
          encode(Question{change, region, 0, {int32}, {WordChange::Kind{3}}}),
          encode(Question{change, region, 0, {int32}, {WordChange::Kind::update, AtomicOp{99}}})};
}

void run_question(std::string_view input) {
  const Fenced memory;
  const std::string answer = answer_access(world(), input);
  check(answer.find(fence) == std::string::npos, "nothing is read outside the region");
  const auto question = decode<Question>(input);
  check(question.kind <= Question::Kind::signal &&
            (question.kind < Question::Kind::change || question.region != region ||
             (question.change.kind <= WordChange::Kind::compare_exchange &&
              question.change.op <= AtomicOp::bitwise_xor)),
        "what is unknown is refused");
}

/// A FarRank of a new group, and the other end of its control connection.
struct Linked : Immovable {
  Linked() {
    os::Pipe pair = os::create_socket_pair();
    say(pair.write.get(), wire_bytes({introduction()}));
    peer = std::move(pair.write);
    far.emplace(
        dealings, 1,
        std::make_unique<Wire>(new_port(), connection_on(std::move(pair.read)), Deadline::never()));
    for (const int rank : {0, 1}) dealings.roster.seat(rank).life.stand_in(true);
  }

  Dealings dealings{Roster(Block::create(world_bytes(2)), 0, 2),
                    world().exposures().shared_from_this(),
                    [](std::string_view question) { return answer_access(world(), question); }};
  os::Descriptor peer;
  std::optional<FarRank> far;
};

Strings message_seeds() {
  Network network;
  network.is_patient = true;
  Linked linked;
  const std::span payload = std::as_bytes(std::span("payload"));
  linked.far->send({.object = region, .offset = region_bytes - 8, .seal = {region_bytes - 16, 16}},
                   payload, {});
  linked.far->send({.object = region, .seal = {region_bytes - 1, 1}}, {}, {});
  linked.far->ask(question_seeds()[0]);
  linked.far->send({.kind = Head::Kind::refusal, .object = 6}, payload, {});
  linked.far->tell_of(failure_of(Cause::aborted, 1, 3));
  linked.far->say_goodbye(false);
  keeper::Connection peer = connection_on(std::move(linked.peer));
  const Frames said = hear(peer);
  return {script_of({said.at(1)}, {network.sent[0], network.sent[1]}),
          script_of({said.at(2)}, {network.sent[2], network.sent[3]})};
}

void run_messages(std::string_view input) {
  const Fenced memory;
  Network network;
  network.is_patient = true;
  const Frames frames = take_messages(input, network);
  Linked linked;
  say(linked.peer.get(), wire_bytes(frames));
  must("a far rank's faults end its link, and nothing else", [&] {
    linked.far->ask({});
    linked.far->advance();
    linked.far->listen();
  });
  try {
    if (linked.dealings.roster.failure().cause != Cause::none)
      linked.dealings.roster.throw_failure();
  } catch (const PeerDied&) {  // it was told of a failure
  }
}

[[maybe_unused]] const bool added = add_targets({
    {"far_messages", {message_seeds, run_messages, 400}},
    {"far_question", {question_seeds, run_question, 3000, question_hard_cases}},
});

}  // namespace
}  // namespace tensorbus::fuzz
