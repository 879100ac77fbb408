// The gate's handshake, and a server and its client, each from the other's side.
#include <algorithm>
#include <future>

#include "net/gate.hpp"
#include "network.hpp"
#include "remote/session.hpp"

namespace tensorbus::fuzz {
namespace {

using namespace remote;
__extension__ using Wide = __int128;

constexpr std::int64_t tensor_bytes = 24;

/// Whether it differs from an honest one in the nonce at most.
bool is_honest(std::string_view input, const std::string& role) {
  const std::string honest = handshake(role);
  return input.size() >= honest.size() && input.starts_with(honest.substr(0, 8)) &&
         input.substr(40).starts_with(honest.substr(40));
}

void run_gate(std::string_view input) {
  static net::Gate gate({"127.0.0.1"}, secret);
  const os::Descriptor caller = call(gate.address());
  say(caller.get(), input);
  const bool is_welcome = is_honest(input, "caller");
  bool is_admitted = false;
  for (int turn = 0; !is_admitted && (turn < 3 || is_welcome); ++turn) {
    is_admitted = !gate.serve(Duration::zero()).empty();
  }
  check(is_admitted == is_welcome, "only those with the proof are let in");
  if (!is_admitted) fail<PermissionDenied>("it was not let in");
}

enum class Then : std::uint8_t { hang_up, stay };

/// Sends the bytes to the next caller of listener().
std::future<os::Descriptor> impersonate(std::string bytes, Then then) {
  return std::async(std::launch::async, [bytes = std::move(bytes), then] {
    os::Descriptor caller = pick_up();
    say(caller.get(), bytes);
    if (then == Then::hang_up) hang_up(caller.get());
    return caller;
  });
}

void run_knock(std::string_view input) {
  [[maybe_unused]] const auto host = impersonate(std::string(input), Then::hang_up);
  const bool is_trusted = attempt([] {
    static_cast<void>(net::knock(net::Address::of(listener()), secret, Deadline::never()));
  });
  check(is_trusted == is_honest(input, "listener"), "only those with the proof are trusted");
  if (!is_trusted) fail<PermissionDenied>("it was not trusted");
}

/// Its last eight bytes get the right checksum.
void run_introduction(std::string_view input) {
  Frame frame = frame_of(input);
  const std::string checksum = encode(fingerprint(decode<std::string>(frame.body)));
  frame.body.replace(frame.body.size() - std::min<std::size_t>(frame.body.size(), 8), 8, checksum);
  os::Pipe pair = os::create_socket_pair();
  say(pair.write.get(), wire_bytes({frame}));
  const net::Link link(new_port(), connection_on(std::move(pair.read)), Deadline::never());
}

/// A request may have the server wait for a fifth of a second.
template <class Request>
void forbid_waiting(Frame& frame) {
  if (frame.kind != Request::kind) return;
  attempt([&] {
    auto request = frame.as<Request>();
    request.wait_microseconds = 0;
    frame = Frame::of(request);
  });
}

/// Gives a server one request each time that it would sleep, and returns its replies.
Frames converse(Frames requests, Network& network) {
  [[maybe_unused]] static const auto version =
      bus().publish("served", Tensors{{"a", sample_tensors().at("a")}}, {.checksum = true});
  std::optional<Lease> lease;
  if (std::ranges::count(requests, Attach::kind, &Frame::kind) > 0) {
    lease.emplace("relayed");
    const Writer writer = bus().writer("relayed", {.capacity = 512});
    writer.send("short");
    writer.send(std::string(100, 'x'));
  }
  os::Descriptor socket = net::connect_to(net::Address::of(listener()), Deadline::never());
  keeper::Connection peer = connection_on(pick_up());
  say(peer.socket(), wire_bytes({introduction()}));
  network.on_idle = [&, next = requests.begin()]() mutable {
    if (next == requests.end()) return hang_up(peer.socket());
    forbid_waiting<Open>(*next);
    forbid_waiting<Attach>(*next);
    say(peer.socket(), wire_bytes({*next++}));
  };
  attempt([&] { Session(std::move(socket), client(), std::make_shared<ReadCache>()).run(); });
  Frames replies = hear(peer);
  replies.erase(replies.begin());
  std::erase_if(replies, [](const Frame& reply) {
    return reply.kind == Kind::failure &&
           decode<keeper::Failure>(reply.body).error == ErrorKind::peer_died;
  });
  return replies;
}

Frames reading(const Fetch& fetch) {
  return {Frame::of(Open{"served"}), Frame::of(Accept{1}), Frame::of(Verify{{0}}), Frame::of(fetch),
          Frame::of(Release{})};
}

Frames following() {
  return {Frame::of(Attach{"relayed"}), Frame::of(Consumed{1}), Frame::of(SawEnd{})};
}

Strings request_seeds() {
  const std::int64_t end = os::page_bytes();
  const Extract strided{.offset = 8, .run = 4, .axes = {{2, end - 12}, {3, -4}}};
  return {script_of(reading({{{{.offset = end - 1, .run = 1}}, {strided, {.run = 2}}}})),
          script_of(reading({{{strided}}, true})), script_of(following())};
}

Strings request_hard_cases() {
  return {script_of(reading({{{{.offset = os::page_bytes() - 1, .run = 2}}}})),
          script_of(reading({{{{.offset = 3, .run = 1, .axes = {{2, -4}}}}}}))};
}

bool stays_inside(const Fetch& fetch) {
  for (const std::vector<Extract>& load : fetch.loads) {
    for (const Extract& extract : load) {
      Wide lowest = extract.offset;
      Wide highest = lowest + extract.run;
      for (const auto& [length, stride] : extract.axes) {
        if (length < 1 || length > 1 << 30) return false;
        (stride < 0 ? lowest : highest) += Wide{length - 1} * stride;
      }
      if (extract.segment != 0 || lowest < 0 || highest > os::page_bytes()) return false;
    }
  }
  return true;
}

void run_requests(std::string_view input) {
  Network network;
  const Frames requests = frames_of(input);
  const Frames replies = converse(requests, network);
  // The first fetch that is refused ends the session.
  auto served = std::ranges::count(replies, Fetched::kind, &Frame::kind);
  for (const Frame& request : requests) {
    if (request.kind != Fetch::kind || served-- <= 0) continue;
    check(stays_inside(request.as<Fetch>()), "a server sends only the version's bytes");
  }
  for (const Frame& reply : replies) reply.expect(reply.kind);
}

std::string record(const Frames& requests) {
  Network network;
  Frames replies = converse(requests, network);
  for (Frame& reply : replies) {
    if (reply.kind != Offer::kind) continue;
    auto offer = reply.as<Offer>();
    Manifest manifest = Manifest::read(offer.manifests[0]);
    manifest.segments[0].identity = 1;
    offer.manifests[0] = encode(manifest);
    reply = Frame::of(offer);
  }
  return script_of(replies, network.sent);
}

/// The first byte of an input of replies.
enum class Wish : std::uint8_t { read, pull, follow };

Strings reply_seeds() {
  const std::string whole = record(reading({{{{.run = tensor_bytes}}}}));
  return {encode(Wish::read) + whole, encode(Wish::pull) + whole,
          encode(Wish::follow) + record(following())};
}

void read(const RemoteSnapshot& snapshot, Wish wish) {
  Tensors destinations;
  for (const auto& [name, spec] : snapshot.specs()) {
    if (!is_small(spec.shape, spec.dtype)) return;
    destinations.emplace(name, empty(spec.shape, spec.dtype));
  }
  if (wish == Wish::read) return snapshot.read_into(destinations);
  const Lease lease("served again");
  snapshot.pull(bus(), {.name = "served again"});
}

void follow(const Reader& reader) try {
  while (true) touch(reader.receive().bytes());
} catch (const Closed&) {  // it was read to its end
}

/// A mirror takes as much memory as its channel has, by right.
void forbid_large_ring(Frame& frame) {
  if (frame.kind != Attached::kind) return;
  const std::int64_t capacity = frame.as<Attached>().capacity;
  if (capacity > mebibyte && capacity <= limits::channel_bytes) fail<Unsupported>("it is large");
}

void run_replies(std::string_view input) {
  const auto wish = decode<Wish>(input);
  Network network;
  Frames replies = take_messages(input.substr(1), network);
  std::ranges::for_each(replies, forbid_large_ring);
  replies.insert(replies.begin(), introduction());
  auto answering = impersonate(handshake("listener") + wire_bytes(replies), Then::stay);
  const RemoteBus remote({net::Address::of(listener()).show()}, {.secret = secret});
  const os::Descriptor host = answering.get();
  network.on_idle = [&] { hang_up(host.get()); };
  if (wish == Wish::follow) return follow(remote.reader("relayed", {.timeout = Duration::zero()}));
  read(remote.open("served"), wish);
}

[[maybe_unused]] const bool added = add_targets({
    {"gate", {[] { return Strings{handshake("caller")}; }, run_gate, 150}},
    {"introduction", {[] { return Strings{part_of(introduction())}; }, run_introduction, 200}},
    {"knock", {[] { return Strings{handshake("listener")}; }, run_knock, 150}},
    {"remote_replies", {reply_seeds, run_replies, 200}},
    {"remote_requests", {request_seeds, run_requests, 200, request_hard_cases}},
});

}  // namespace
}  // namespace tensorbus::fuzz
