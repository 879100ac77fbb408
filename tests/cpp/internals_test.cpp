#include <fstream>
#include <map>
#include <optional>
#include <sstream>

#include "base/codec.hpp"
#include "keeper/journal.hpp"
#include "os/resources.hpp"
#include "support.hpp"

namespace test {
namespace {

struct Sample {
  std::uint16_t number = 0;
  std::vector<std::string> words;
  std::map<std::string, bool> flags;
  std::optional<std::int32_t> step;

  static auto fields(auto& self) {
    return std::tie(self.number, self.words, self.flags, self.step);
  }
  bool operator==(const Sample&) const = default;
};

Sample sample() { return {0x0102, {"ab", ""}, {{"k", true}}, -2}; }

TEST(Codec, WritesTheDocumentedBytes) {
  using namespace std::string_literals;
  EXPECT_EQ(tb::encode(sample()),
            "\2\1"
            "\2\0\0\0\2\0\0\0ab\0\0\0\0"
            "\1\0\0\0\1\0\0\0k\1"
            "\1\xfe\xff\xff\xff"s);
}

TEST(Codec, IgnoresFieldsThatALaterReleaseAdds) {
  EXPECT_EQ(tb::decode<Sample>(tb::encode(sample()) + "more"), sample());
}

TEST(Codec, RefusesEveryTruncation) {
  const std::string whole = tb::encode(sample());
  for (std::size_t length = 0; length < whole.size(); ++length) {
    EXPECT_ERROR(tb::Corrupt, "early", tb::decode<Sample>(whole.substr(0, length))) << length;
  }
}

TEST(Codec, DoesNotBelieveAHugeCount) {
  EXPECT_ERROR(tb::Corrupt, "early", tb::decode<std::vector<Sample>>("\xff\xff\xff\xff"));
  EXPECT_ERROR(tb::Corrupt, "early", tb::decode<std::string>("\xff\xff\xff\xff"));
}

/// A host with 1,024,000 bytes available.
struct MemoryRoom : testing::Test {
  MemoryRoom() { root.write("proc/meminfo", "MemFree: 5 kB\nMemAvailable: 1000 kB\n"); }

  [[nodiscard]] tb::os::MemoryRoom room() const { return tb::os::memory_room(root.path()); }

  const TemporaryFolder root;
};

TEST_F(MemoryRoom, IsTheHostsWhereNoGroupHasALimit) {
  root.write("proc/self/cgroup", "0::/job\n");
  root.write("sys/fs/cgroup/job/memory.max", "max\n");
  EXPECT_EQ(room().bytes, 1'024'000);
  EXPECT_EQ(room().bound_by, "the host");
}

TEST_F(MemoryRoom, IsTheTightestEnclosingGroupsAndCountsCachedFilesAsFree) {
  root.write("proc/self/cgroup", "0::/job/task\n");
  root.write("sys/fs/cgroup/job/memory.max", "9000\n");
  root.write("sys/fs/cgroup/job/memory.current", "8000\n");
  root.write("sys/fs/cgroup/job/memory.stat", "shmem 4000\ninactive_file 200\nactive_file 30\n");
  root.write("sys/fs/cgroup/job/task/memory.max", "5000\n");
  root.write("sys/fs/cgroup/job/task/memory.current", "100\n");
  EXPECT_EQ(room().bytes, 1230);
  EXPECT_NE(room().bound_by.find("cgroup"), std::string::npos);
}

TEST_F(MemoryRoom, FindsAVersionOneGroupThatAContainerSeesAtTheRoot) {
  root.write("proc/self/cgroup", "5:cpu:/other\n4:memory:/docker/abc\n");
  root.write("sys/fs/cgroup/memory/memory.limit_in_bytes", "9000\n");
  root.write("sys/fs/cgroup/memory/memory.usage_in_bytes", "8000\n");
  root.write("sys/fs/cgroup/memory/memory.stat", "inactive_file 7\ntotal_inactive_file 500\n");
  EXPECT_EQ(room().bytes, 1500);
}

TEST_F(MemoryRoom, IsNothingInAGroupOverItsLimit) {
  root.write("proc/self/cgroup", "0::/\n");
  root.write("sys/fs/cgroup/memory.max", "1000\n");
  root.write("sys/fs/cgroup/memory.current", "2000\n");
  EXPECT_EQ(room().bytes, 0);
}

struct Journal : testing::Test {
  [[nodiscard]] tb::keeper::Journal open() const { return tb::keeper::Journal(path); }
  [[nodiscard]] std::string contents() const {
    return (std::ostringstream() << std::ifstream(path).rdbuf()).str();
  }

  const TemporaryFolder folder;
  const std::filesystem::path path = folder.path() / "journal";
};

TEST_F(Journal, DropsARecordTornAtAnyByteAndCarriesOn) {
  open().record("name", {.version = 1});
  const std::size_t first_end = contents().size();
  open().record("name", {.version = 2});
  const std::string whole = contents();
  ASSERT_GT(whole.size(), first_end);
  for (std::size_t length = first_end; length < whole.size(); ++length) {
    folder.write("journal", whole.substr(0, length));
    open().record("later", {.version = 5});
    EXPECT_EQ(open().next_version("name"), 2U) << length;
    EXPECT_EQ(open().next_version("later"), 6U) << length;
  }
}

TEST_F(Journal, DoesNotBelieveADamagedRecord) {
  open().record("name", {.version = 1});
  std::string damaged = contents();
  damaged.at(damaged.find("name")) = 'g';
  folder.write("journal", damaged);
  EXPECT_TRUE(open().names().empty());
}

TEST_F(Journal, LeavesSomeoneElsesFileAlone) {
  folder.write("journal", "notes that are not ours");
  EXPECT_ERROR(tb::Corrupt, "journal", open());
  EXPECT_EQ(contents(), "notes that are not ours");
}

TEST_F(Journal, StaysSmallUnderManyVersions) {
  tb::keeper::Journal journal = open();
  for (std::uint64_t version = 1; version <= 10'000; ++version) {
    journal.record("name", {.version = version});
  }
  EXPECT_LT(contents().size(), 100'000U);
  EXPECT_EQ(open().next_version("name"), 10'001U);
}

TEST_F(Journal, VersionsRiseEvenForANameThatItHasForgotten) {
  tb::keeper::Journal journal = open();
  constexpr auto removed = tb::keeper::Fate::removed;
  journal.record("oldest", {.version = 40, .fate = removed});
  for (int name = 0; name < 10'001; ++name) {
    journal.record(std::to_string(name), {.version = 1, .fate = removed});
  }
  EXPECT_EQ(open().find("oldest"), nullptr);
  EXPECT_GT(open().next_version("oldest"), 40U);
}

}  // namespace
}  // namespace test
