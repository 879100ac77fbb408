// The keeper's frames and replies, its journal, and ledgers.
#include "keeper/journal.hpp"
#include "os/file.hpp"
#include "peers.hpp"
#include "snapshot/received.hpp"

namespace tensorbus::fuzz {
namespace {

using namespace keeper;

Strings frames_seeds() {
  const Frame hello = Frame::of(Hello{.session = 1, .pid = 2});
  return {join({wire_bytes({hello, Frame::of(List{}), Frame::of(Failure{.message = "no"})})}),
          join({wire_bytes({hello}), wire_bytes({Frame::of(Commit{}, {memory_file({}, 0)})})})};
}

/// Each part is sent by itself, and all but the first come with a descriptor.
void run_frames(std::string_view input) {
  static const os::Descriptors one{memory_file({}, 0)};
  const os::Descriptors none;
  os::Pipe pair = os::create_socket_pair();
  Connection connection(std::move(pair.read), 1024);
  std::string sent;
  Frames frames;
  for (const std::string& part : split(input)) {
    if (part.empty()) continue;
    static_cast<void>(os::send_some(pair.write.get(), part, sent.empty() ? none : one));
    sent += part;
    while (auto frame = connection.receive()) frames.push_back(std::move(*frame));
  }
  std::size_t at = 0;
  for (const Frame& frame : frames) {
    const std::string header = encode(static_cast<std::uint32_t>(frame.body.size())) +
                               encode(frame.kind) +
                               encode(static_cast<std::uint16_t>(frame.descriptors.size()));
    const std::size_t body_at = at + header.size() + (frame.descriptors.empty() ? 0 : 1);
    check(frame.body.size() <= 1024 && sent.substr(at).starts_with(header) &&
              sent.substr(body_at).starts_with(frame.body),
          "a frame is the bytes that were sent");
    at = body_at + frame.body.size();
  }
  if (at != sent.size()) fail<PeerDied>("a frame is unfinished");
}

Strings replies_seeds() {
  const Entry entry{.name = "w",
                    .summary = encode(Summary{.tensor_count = 1, .nbytes = 8, .devices = {"cpu"}}),
                    .portion = {0, 2, 5, "run"},
                    .memory_descriptors = 1};
  const Status status{entry, 3, {7}, {entry}};
  return {part_of(Frame::of(status)), part_of(Frame::of(Listed{{status, status}, {1}})),
          part_of(Frame::of(Removed{true, 1, {7}})), part_of(Frame::of(Committed{1}))};
}

void run_replies(std::string_view input) {
  const Frame reply = frame_of(input);
  if (reply.kind == Kind::removed) return static_cast<void>(reply.as<Removed>());
  if (reply.kind == Kind::committed) return static_cast<void>(reply.as<Committed>());
  const std::vector<Status> names =
      reply.kind == Kind::listed ? reply.as<Listed>().names : std::vector{reply.as<Status>()};
  for (const Status& status : names) {
    static_cast<void>(summary_of(status));
    std::size_t taken = 0;
    for (const keeper::Holding& part : Client::Found{status, os::Descriptors(6)}.parts()) {
      check(part.descriptors.size() >= first_memory_descriptor, "a part has its ledger");
      taken += part.descriptors.size();
    }
    check(taken <= 6, "the parts have only the descriptors that came");
  }
}

Strings journal_seeds() {
  const std::filesystem::path path = scratch("journal") / "seed";
  std::filesystem::remove(path);
  Journal journal(path);
  Strings parts{read_file(path)};
  journal.record("w", {1, 10, Fate::current, 7});
  journal.record("other", {4, 11, Fate::removed, 7});
  journal.record("w", {2, 12, Fate::lost, 7});
  const std::string file = read_file(path);
  for (Decoder records(std::string_view(file).substr(parts[0].size())); !records.at_end();) {
    parts.push_back(records.next<std::string>());
    static_cast<void>(records.next<std::uint64_t>());
  }
  return {file, join(parts)};
}

/// The next version once wrapped round, after the floor and after a name's last.
Strings journal_hard_cases() {
  const std::string start = split(journal_seeds()[1])[0];
  return {start.substr(0, start.size() - 8) + encode(UINT64_MAX),
          join({start, encode(std::string("w")) + encode(History{UINT64_MAX - 1})})};
}

/// The first part starts the file. Each other is a record, and gets its length and fingerprint.
void run_journal(std::string_view input) {
  static const std::filesystem::path path = scratch("journal") / "journal";
  const Strings parts = split(input);
  std::string file = parts[0];
  for (const std::string& record : std::span(parts).subspan(1)) {
    file += encode(record) + encode(fingerprint(record));
  }
  write_file(path, file);
  Journal journal(path);
  for (const char* name : {"w", "new"}) {
    const std::uint64_t next = journal.next_version(name);
    check(next != 0 && next != Ledger::withdrawn, "the next version has a number");
    journal.record(name, {1});
  }
  must("a journal reads what it wrote",
       [&] { check(encode(Journal(path).names()) == encode(journal.names()), "it is the same"); });
}

Strings ledger_seeds() {
  const Ledger ledger = Ledger::create();
  const int file = ledger.descriptor()->get();
  const std::int64_t bytes = os::size_of(file);
  ledger.set_version(3);
  ledger.set_version_id(9);
  ledger.add_reader(5);
  return {join({encode(static_cast<std::uint16_t>(bytes)), os::read_text_at(file, 0, 48), "abc"})};
}

/// The parts are the file's size, its start, and what follows that size.
void run_ledger(std::string_view input) {
  const Strings parts = split(input, 3);
  const os::SharedDescriptor file = memory_file(parts[1], decode<std::uint16_t>(parts[0]));
  os::write_at(file->get(), os::size_of(file->get()), parts[2]);
  const Ledger ledger(file);
  const std::string manifest = ledger.manifest();
  ledger.add_reader(UINT64_MAX);
  ledger.retire();
  check(ledger.reader_count() > 0 && ledger.retired() && ledger.version() != 0,
        "a ledger keeps what it is told");
  check(ledger.manifest() == manifest, "that leaves its manifest alone");
}

[[maybe_unused]] const bool added = add_targets({
    {"frames", {frames_seeds, run_frames, 1000}},
    {"journal", {journal_seeds, run_journal, 400, journal_hard_cases}},
    {"keeper_replies", {replies_seeds, run_replies, 1500}},
    {"ledger", {ledger_seeds, run_ledger, 300}},
});

}  // namespace
}  // namespace tensorbus::fuzz
