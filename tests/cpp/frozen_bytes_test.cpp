// What processes of different releases send to each other, or leave in files. The records that are
// private to a source are in api/records.txt, and what users store is in test_stored.py.
#include <sys/socket.h>

#include <fstream>
#include <sstream>

#include "channel/format.hpp"
#include "device/module_cache.hpp"
#include "frozen.hpp"
#include "group/meeting.hpp"
#include "group/notice.hpp"
#include "group/registrar.hpp"
#include "keeper/journal.hpp"
#include "keeper/ledger.hpp"
#include "os/byte_lock.hpp"
#include "os/file.hpp"
#include "os/socket.hpp"
#include "remote/protocol.hpp"
#include "snapshot/manifest.hpp"
#include "support.hpp"
#include "variables.hpp"

namespace tensorbus {
namespace {

/// "2:7" is 7 in two bytes, lowest first, and "'ab" is 4:2 and then those letters.
std::string bytes(const std::string& notation) {
  std::string result;
  std::istringstream words(notation);
  for (std::string word; words >> word;) {
    const bool is_text = word[0] == '\'';
    std::uint64_t value =
        is_text ? word.size() - 1 : std::stoull(word.substr(word.find(':') + 1), nullptr, 0);
    for (int left = is_text ? 4 : std::stoi(word); left > 0; --left, value >>= 8U) {
      result += static_cast<char>(value);
    }
    if (is_text) result += word.substr(1);
  }
  return result;
}

template <class Record>
void expect_record(const Record& record, const std::string& notation) {
  EXPECT_EQ(encode(record), bytes(notation)) << notation;
  EXPECT_EQ(encode(decode<Record>(bytes(notation))), bytes(notation)) << notation;
}

template <class Message>
void expect_message(int kind, const Message& message, const std::string& notation = "") {
  EXPECT_EQ(static_cast<int>(Message::kind), kind) << notation;
  expect_record(message, notation);
}

std::string contents_of(const std::filesystem::path& path) {
  return (std::ostringstream() << std::ifstream(path).rdbuf()).str();
}

// No version covers these: it is through them that two releases find out that they differ.
TEST(FrozenBytes, WhatEveryProtocolOfTheKeeperKeeps) {
  using namespace keeper;
  const os::Pipe sockets = os::create_socket_pair();
  Connection connection(os::Descriptor(::dup(sockets.write.get()), "dup"), 0);
  connection.queue(Frame::of(Hello{7, 8, 9, true}, {Ledger::create().descriptor()}));
  ASSERT_TRUE(connection.flush());
  std::string sent(100, '\0');
  sent.resize(static_cast<std::size_t>(::recv(sockets.read.get(), sent.data(), sent.size(), 0)));
  EXPECT_EQ(sent, bytes("4:17 2:1 2:1  1:0  4:7 8:8 4:9 1:1"));
  expect_message(2, Welcome{});
  expect_message(3, Failure{ErrorKind::unsupported, "why"}, "1:7 'why");
  expect_message(12, Stop{});
  expect_message(13, Stopped{});
  EXPECT_EQ(bytes("2:0x0102 'ab"), std::string("\2\1\2\0\0\0ab", 8));
  EXPECT_EQ(fingerprint("foobar"), 0x85944171f73967e8U);  // FNV-1a's published vector
}

TEST(FrozenBytes, TheKeepersProtocol) {
  using namespace keeper;
  COVERED_BY(keeper::protocol_version, 2);
  const Entry entry{"name", Type::channel, 2, 3, 4, true, "summary", {5, 6, 7, "run"}, 8, 9};
  const std::string stated = " 'name 1:1 8:2 8:3 4:4 1:1 'summary 4:5 4:6 1:1 8:7 'run 8:8 4:9 ";
  expect_message(4, Commit{entry}, stated);
  expect_message(5, Committed{1}, "8:1");
  expect_message(6, Open{"name", 2, {}, 3, true}, "'name 1:1 8:2 1:0 1:1 8:3 1:1");
  expect_message(7, Status{entry, 1, {2}, {entry}}, stated + "8:1 4:1 4:2 4:1" + stated);
  expect_message(8, List{});
  expect_message(9, Listed{{{entry, 1}}, {2}, {{entry, 3}}},
                 "4:1" + stated + "8:1 4:0 4:0  4:1 8:2  4:1" + stated + "8:3 4:0 4:0");
  expect_message(10, Remove{"name", 1, 2, 3}, "'name 8:1 4:2 1:1 8:3");
  expect_message(11, Removed{true, 2, {3}}, "1:1 4:2 4:1 4:3");
  expect_message(14, Restore{entry}, stated);
  expect_message(15, Retired{1}, "8:1");
  expect_message(16, Closing{});
  expect_message(17, TakeOver{});
  expect_message(18, Yielded{});
  expect_message(19, Withdraw{"name"}, "'name");
  expect_message(20, Withdrawn{});
  expect_record(Summary{1, 2, {"cpu"}, true, false, true, {{"cpu", 3}}},
                "8:1 8:2 4:1 'cpu 1:1 1:0 1:1 4:1 'cpu 8:3");
  NUMBERS(IS(ledger_descriptor, 0), IS(liveness_descriptor, 1), IS(first_memory_descriptor, 2),
          IS(Type::snapshot, 0), IS(os::descriptors_per_send, 253));
}

TEST(FrozenBytes, ALedger) {
  COVERED_BY(keeper::protocol_version, 2);
  const auto ledger = keeper::Ledger::create();
  const int file = ledger.descriptor()->get();
  ledger.set_version(5);
  ledger.mark_spent();
  ledger.set_version_id(6);
  ledger.add_reader(7);
  ledger.add_reader(8);
  ledger.write_manifest("manifest");
  EXPECT_EQ(os::read_text_at(file, 0, 56), bytes("8:5 8:1 8:6 8:0 8:7 8:8 8:0"));
  ledger.retire();
  EXPECT_EQ(os::read_text_at(file, 24, 8), bytes("8:1"));
  EXPECT_EQ(os::read_text_at(file, 32'800, 8), "manifest");
  const os::Descriptors pins{ledger.pin_for_publisher(), ledger.pin_for_reader(41)};
  EXPECT_TRUE(os::is_byte_locked(file, 0) && os::is_byte_locked(file, 42));
}

TEST(FrozenBytes, AJournal) {
  using keeper::Fate;
  SCOPED_TRACE("Raise `format` in journal.cpp, and keep reading this one. See docs/formats.md.");
  const test::TemporaryFolder folder;
  keeper::Journal(folder.path() / "journal").record("name", {2, 3, Fate::removed, 4});
  EXPECT_EQ(contents_of(folder.path() / "journal"),
            "TBUSJRNL" + bytes("4:1 8:0  4:37 'name 8:2 8:3 1:2 4:4 8:1  8:0xd5d573f0d9aeb77e"));
  NUMBERS(IS(Fate::current, 0), IS(Fate::lost, 1), IS(Fate::publisher_closed, 3),
          IS(Fate::publisher_ended, 4), IS(Fate::bus_stopped, 5), IS(Fate::read_to_end, 6));
}

TEST(FrozenBytes, AManifest) {
  COVERED_BY(Manifest::current_format, 2);
  const SegmentRecord segment{"sim:0", {1}, 2, {3}, IpcHandle{4}, 5, true};
  expect_record(Manifest{2, {{"key", "value"}}, {segment}, "table", {{6}}},
                "4:2  4:1 'key 'value  4:1 'sim:0 16:1 8:2 4:1 8:3 1:1 64:4 8:5 1:1  'table "
                "1:1 4:1 8:6");
  const TensorRecord tensor{"w", 1, 2, {bfloat16, {3}, {4}}, "C", Sharding{5, {6}, 7}};
  expect_record(Table{{"layout"}, {tensor}},
                "4:1 'layout  4:1 'w 4:1 8:2 1:4 1:16 2:1 1:0 4:1 8:3 4:1 8:4 'C "
                "1:1 4:5 4:1 8:6 4:7");
}

TEST(FrozenBytes, TheChecksumInAManifest) {
  COVERED_BY(Manifest::current_format, 2);
  const test::PrivateBus bus;
  std::string digits = "0123456789012345678901234567890123456789";
  bus.publish("name", {{"w", from_blob(digits.data(), {40}, uint8)}}, {.checksum = true});
  keeper::Connection keeper(os::connect_to(bus.directory() / "socket"), 4096);
  ASSERT_TRUE(keeper.exchange(keeper::Frame::of(keeper::Hello{}), Deadline::never()));
  const auto opened = keeper.exchange(keeper::Frame::of(keeper::Open{"name"}), Deadline::never());
  const auto manifest = Manifest::read(keeper::Ledger(opened.value().descriptors.at(0)).manifest());
  EXPECT_EQ(manifest.checksums, std::vector<std::uint64_t>{6852225997351652521U});
}

TEST(FrozenBytes, ALayout) {
  SCOPED_TRACE("Raise `format` in encoding.cpp, and keep reading this one. See docs/formats.md.");
  const auto expect_layout = [](const Layout& layout, const std::string& notation) {
    EXPECT_EQ(layout.encode(), bytes(notation));
    EXPECT_EQ(Layout::decode(bytes(notation)), layout);
  };
  const Shard shard{.dimension = 1, .split = Split::balanced, .sections = {{8, 2}, {4}}};
  expect_layout({Mesh({2, 1, 1}, {5, 3}), {shard, Replicate{}, Partial{ReduceOp::max}}},
                "1:1  4:3 8:2 8:1 8:1  4:2 4:5 4:3  1:0 "
                "1:0 4:1 1:1 4:0 4:2 8:8 1:1 8:2 8:4 1:0 8:1 8:1 4:0  1:1  1:2 1:4");
  expect_layout(Layout::from_boxes({{7, {{{1}, {2}}}}}, 0),
                "1:1  4:1 8:1  4:1 4:7  1:1  4:0 4:1 4:1 8:1 4:1 8:2");
  EXPECT_ERROR(Corrupt, "format is 2 and this build reads 1", Layout::decode(bytes("1:2 4:0")));
}

TEST(FrozenBytes, AMessageOfTensors) {
  COVERED_BY(TB_RING_FORMAT, 1);
  COVERED_BY(net::protocol_version, 1);
  const test::PrivateBus bus;
  const Writer writer = bus.writer("events");
  std::int16_t values[] = {5, 6};
  writer.send({{"a", from_blob(values, {2}, int16)}, {"b", from_blob(values, {}, int16)}});
  const Message message = bus.reader("events").receive();
  const auto* first = reinterpret_cast<const char*>(message["a"].data<const std::int16_t>());
  const std::string payload(first - 64, 130);
  const std::string table = bytes("4:2  'a 1:0 1:16 2:1 1:0 4:1 8:2 '  'b 1:0 1:16 2:1 1:0 4:0 '");
  EXPECT_EQ(payload.substr(0, table.size()), table);
  EXPECT_EQ(payload.substr(64, 4), bytes("2:5 2:6"));
  EXPECT_EQ(payload.substr(128), bytes("2:5"));
}

TEST(FrozenBytes, AGroupsJoin) {
  using namespace group;
  COVERED_BY(group::format_version, 1);
  expect_message(64, Arrival{1, "name", 2, 3}, "4:1 'name 4:2 4:3");
  expect_message(65, Admission{1, 2}, "8:1 8:2");
  expect_message(66, Seated{});
  expect_message(67, Start{});
  const Whereabouts where{"machine", "bus", {"host", 4}};
  expect_message(83, Enrolment{1, "job", 2, 3, where}, "4:1 'job 4:2 4:3 'machine 'bus 'host 2:4");
  expect_message(84, Roll{1, {where}}, "8:1 4:1 'machine 'bus 'host 2:4");
}

TEST(FrozenBytes, AGroupsListing) {
  using group::Notice;
  COVERED_BY(Notice::Contents::current_format, 1);
  expect_record(Notice::Contents{1, "name", 2, 3, 4, 5, true, {{"cpu", 6}}},
                "4:1 'name 8:2 4:3 4:4 4:5 1:1 4:1 'cpu 8:6");
  const test::PrivateBus bus;
  const Group joined = bus.join("name", 0, 1);
  const std::string slot = contents_of(bus.directory() / "groups");
  EXPECT_EQ(slot.size(), 2048U);
  EXPECT_TRUE(slot.starts_with(bytes("4:37 4:1 'name")));
  EXPECT_EQ(slot.substr(41, 8), encode(fingerprint(slot.substr(4, 37))));
}

TEST(FrozenBytes, TheRemoteProtocol) {
  using namespace remote;
  COVERED_BY(net::protocol_version, 1);
  expect_message(100, Open{"name", 1, 2}, "'name 1:1 8:1 4:2");
  expect_message(101, Offer{1, 2, "run", {"manifest"}}, "8:1 1:1 8:2 'run 4:1 'manifest");
  expect_message(102, Accept{1}, "8:1");
  expect_message(103, Accepted{true, false}, "1:1 1:0");
  expect_message(104, Release{});
  expect_message(105, Verify{{2}}, "4:1 4:2");
  expect_message(106, Verified{});
  expect_message(107, Fetch{{{Extract{2, 3, 4, {{5, 6}}}}}, true},
                 "4:1 4:1 4:2 8:3 8:4 4:1 8:5 8:6 1:1");
  expect_message(108, Fetched{1}, "8:1");
  expect_message(109, Attach{"name", 2, true, 3, 4}, "'name 4:2 1:1 4:3 4:4");
  expect_message(110, Attached{1, 2, 3}, "8:1 8:2 8:3");
  expect_message(111, Consumed{1}, "8:1");
  expect_message(112, SawEnd{});
  expect_record(Batch{{{{1, 2, 3, 4, 5, 6}, "payload"}}, 7, {{ErrorKind::closed, "why"}}},
                "4:1 8:1 8:2 8:3 8:4 8:5 8:6 'payload 8:7 1:1 1:4 'why");
  NUMBERS(IS(Parcel::most_enclosed, 32'768), IS(Batch::most_bytes, 262'144));
}

TEST(FrozenBytes, ACachedModule) {
  SCOPED_TRACE("Raise the number in `extension` of module_cache.cpp. See docs/formats.md.");
  const test::TemporaryFolder folder;
  const test::Variables variables({"TENSORBUS_CACHE_DIR=" + folder.path().string()});
  CacheEntry("foobar").write({"image", "log"});
  EXPECT_EQ(contents_of(folder.path() / "85944171f73967e8.module1"),
            bytes("8:0x3a395e617bff8e8f 'foobar 'image 'log"));
}

}  // namespace
}  // namespace tensorbus
