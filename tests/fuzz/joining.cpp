// A unique id, what ranks say as their group forms, and the notices that list it.
#include <algorithm>
#include <thread>

#include "group/linking.hpp"
#include "group/meeting.hpp"
#include "group/notice.hpp"
#include "group/registrar.hpp"
#include "group/token.hpp"
#include "network.hpp"

namespace tensorbus::fuzz {
namespace {

using namespace group;

Strings id_seeds() {
  return {encode(Token{.random = {1, 2}}),
          encode(Token{.registrar = {"node", 7000}, .secret = {3}})};
}

// Nobody joins with it, so its address is never looked up.
void run_id(std::string_view input) {
  UniqueId id;
  char* bytes = reinterpret_cast<char*>(id.bytes.data());
  input.copy(bytes, id.bytes.size());
  const Token token = read_token(id);
  check(std::string_view(bytes, id.bytes.size()).starts_with(encode(token)), "an id is its token");
}

Frames honest_guest() {
  return {Frame::of(Arrival{.name = "g", .rank = 1, .size = 2}), Frame::of(Seated{})};
}

Strings arrival_seeds() { return {script_of(honest_guest())}; }

/// The host once took the guest's failure for its own.
Strings arrival_hard_cases() {
  return {script_of({honest_guest()[0], Frame::of(keeper::Failure{ErrorKind::timeout})})};
}

/// The input is the first guest of a group of two. An honest one follows it.
void run_arrival(std::string_view input) {
  static const std::filesystem::path path = scratch("meeting") / "socket";
  static const os::Descriptor door = os::listen_at(path);
  static const World world("g", Block::create(world_bytes(2)), 0, 2, {}, {});
  world.seat(1).life.stand_in(true);
  const Frames frames = frames_of(input);
  keeper::Connection guest = connection_on(os::connect_to(path));
  say(guest.socket(), wire_bytes(frames));
  hang_up(guest.socket());
  const os::Descriptor honest = os::connect_to(path);
  say(honest.get(), wire_bytes(honest_guest()));
  must("a bad guest does not keep a good one out", [&] {
    const auto seated = admit_guests(door.get(), {.name = "g", .size = 2}, world,
                                     Frame::of(Admission{}), {Deadline::never()});
    check(seated && seated->size() == 1, "one guest is seated");
  });
  hear(guest).at(0).expect(Admission::kind);
  check(encode(frames[0].as<Arrival>()) == honest_guest()[0].body, "only rank 1 of 2 is admitted");
}

/// The first part of the input is how many of a host's four descriptors come with its admission.
Strings admission_seeds() {
  return {join({"\4", script_of({Frame::of(Admission{1, 2}), Frame::of(Start{})})})};
}

/// Gives one guest the replies. Its next try is turned away, so it need not time out.
void host(int door, Frames replies, const std::atomic<bool>& is_over) {
  while (os::wait_for(door, POLLIN, Deadline::never()) && !is_over) {
    keeper::Connection guest = connection_on(os::accept_from(door));
    for (const Frame& reply : replies) guest.queue(reply);
    attempt([&] { guest.flush(); });
    hang_up(guest.socket());
    static_cast<void>(hear(guest));
    replies = {Frame::of(keeper::Failure{ErrorKind::corrupt})};
  }
}

void run_admission(std::string_view input) {
  static const keeper::Directory directory(scratch("visit"), keeper::Directory::IfAbsent::fail);
  [[maybe_unused]] static const os::Descriptor claim = directory.try_claim("\xffhost of g");
  const std::filesystem::path path =
      directory.file(text("group-{:016x}", fingerprint("g")).c_str());
  std::filesystem::remove(path);
  const os::Descriptor door = os::listen_at(path);
  os::Descriptors files = TeamKit::create(2).descriptors();
  files.insert(files.begin(), Block::create(world_bytes(2)).file);
  files.resize(decode<std::uint8_t>(input) % 8U, files.back());
  Frames frames = frames_of(input);
  frames.erase(frames.begin());
  if (!frames.empty()) frames[0].descriptors = files;
  std::atomic<bool> is_over = false;
  std::thread hosting(host, door.get(), frames, std::cref(is_over));
  const bool is_seated = attempt([&] {
    static_cast<void>(meet(directory, {.name = "g", .rank = 1, .size = 2}, {Deadline::never()}));
  });
  is_over = true;
  const os::Descriptor last = os::connect_to(path);
  hosting.join();
  if (!is_seated) fail<Corrupt>("it took no seat");
  check(files.size() == 4 && frames.at(1).kind == Start::kind, "only a whole admission seats it");
}

Enrolment enrolment(int rank, int size) {
  return {format_version, "job", rank, size, {"machine", "bus", {"node", 7000}}};
}

Strings enrolment_seeds() {
  return {part_of(Frame::of(enrolment(1, 2))), part_of(Frame::of(enrolment(0, 5)))};
}

/// The input's caller then gives up, and a group of one forms. The addresses are only passed on.
void run_enrolment(std::string_view input) {
  const Registrar registrar({{"127.0.0.1"}, secret, "job"});
  const auto knock = [&] {
    return connection_on(abrupt(net::knock(registrar.address(), secret, Deadline::never())));
  };
  keeper::Connection caller = knock();
  keeper::Connection honest = knock();
  Frames frames = frames_of(input);
  frames.push_back(Frame::of(WhoIsMissing{}));
  say(caller.socket(), wire_bytes(frames));
  const auto refusal = decode<keeper::Failure>(hear(caller).at(0).body);
  must("a bad caller does not keep a good one out", [&] {
    check(enrol(honest, enrolment(0, 1), Deadline::never()).ranks.size() == 1, "it is alone");
  });
  if (refusal.error != ErrorKind::timeout) fail_as(refusal.error, refusal.message);
}

Strings roll_seeds() {
  const Whereabouts where = enrolment(0, 2).where;
  return {part_of(Frame::of(Roll{1, {where, where}}))};
}

// Nobody calls the addresses in it.
void run_roll(std::string_view input) {
  os::Pipe pair = os::create_socket_pair();
  say(pair.write.get(), wire_bytes({frame_of(input)}));
  keeper::Connection registrar = connection_on(std::move(pair.read));
  check(enrol(registrar, enrolment(0, 2), Deadline::never()).ranks.size() == 2,
        "a roll has every rank");
}

Strings caller_seeds() { return {script_of({Frame::of(Caller{7, 2}), introduction()})}; }

/// The input calls rank 0, whose neighbour is rank 1.
void run_caller(std::string_view input) {
  static World world("g", Block::create(world_bytes(3)), 0, 3, {}, {.hosts = {0, 0, 1}});
  Network network;
  network.is_patient = true;
  const Frames frames = frames_of(input);
  const os::Descriptor caller = call(net::Address::of(listener()));
  say(caller.get(), wire_bytes(frames));
  hang_up(caller.get());
  const Roll roll{7};
  Linking(world, roll, Deadline::never()).link(pick_up());
  check(encode(frames[0].as<Caller>()) == encode(Caller{7, 2}), "only the far rank is linked");
}

Strings notice_seeds() {
  return {encode(Notice::Contents{.name = "g", .group = 1, .size = 2, .memory = {{"cpu", 64}}})};
}

/// The input takes the place of a posted record, with the right length and fingerprint.
void run_notice(std::string_view input) {
  static const keeper::Directory directory(scratch("notices"), keeper::Directory::IfAbsent::fail);
  Notice notice({});
  notice.post(directory);
  const std::string record(input);
  std::string slot = encode(record) + encode(fingerprint(record));
  slot.resize(Notice::slot_bytes);
  write_file(directory.file("groups"), slot);
  std::vector<GroupUsage> groups;
  must("a damaged notice is passed over", [&] { groups = list_groups(directory); });
  if (groups.empty()) fail<Corrupt>("it is not listed");
  check(groups.size() == 1 && groups[0].ranks.size() == 1, "one notice is one rank");
}

[[maybe_unused]] const bool added = add_targets({
    {"admission", {admission_seeds, run_admission, 200}},
    {"arrival", {arrival_seeds, run_arrival, 300, arrival_hard_cases}},
    {"caller", {caller_seeds, run_caller, 300}},
    {"enrolment", {enrolment_seeds, run_enrolment, 100}},
    {"notice", {notice_seeds, run_notice, 300}},
    {"roll", {roll_seeds, run_roll, 500}},
    {"unique_id", {id_seeds, run_id, 1000}},
});

}  // namespace
}  // namespace tensorbus::fuzz
