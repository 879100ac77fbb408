// Making the user's own buffers symmetric.
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "os/descriptor.hpp"
#include "ranks.hpp"

namespace {

using namespace test;

/// A multiple of every size of page.
constexpr std::int64_t page = 65536;

tb::os::Descriptor new_file(std::int64_t bytes) {
  tb::os::Descriptor file(::memfd_create("test", MFD_CLOEXEC), "cannot create a file");
  EXPECT_EQ(::ftruncate(file.get(), bytes), 0);
  return file;
}

tb::Tensor map_file(int file, std::int64_t offset, std::int64_t bytes, int sharing = MAP_SHARED) {
  const auto length = static_cast<std::size_t>(bytes);
  void* address = ::mmap(nullptr, length, PROT_READ | PROT_WRITE, sharing, file, offset);
  if (address == MAP_FAILED) throw std::runtime_error("cannot map a file");
  return tb::from_blob(address, {bytes}, tb::uint8,
                       {.deleter = [length](void* base) { ::munmap(base, length); }});
}

/// Each rank puts into the next one's alias, and reads the result in its own buffer.
void expect_reachable(const tb::Group& group, const tb::Tensor& alias, const tb::Tensor& buffer) {
  const auto bytes_from = [&](int rank) {
    return random_bytes(static_cast<std::size_t>(buffer.size()), static_cast<std::uint64_t>(rank));
  };
  group.barrier();
  group.put(alias, ordinary(bytes_from(group.rank())), next_rank(group));
  group.barrier();
  EXPECT_TRUE(same_bytes(bytes_of(buffer), bytes_from(previous_rank(group))));
}

TEST(GroupRegistration, GivesAnAliasAndMakesTheBufferItselfSymmetric) {
  on_ranks(3, [](const tb::Group& group) {
    const tb::Tensor buffer = tb::empty({3, 1001}, tb::uint8);
    const tb::Tensor alias = group.register_buffer(buffer);
    EXPECT_EQ(alias.data<void>(), buffer.data<void>());
    EXPECT_EQ(list(alias.shape()), list(buffer.shape()));
    expect_reachable(group, buffer.select(0, 1), alias.select(0, 1));
    group.unregister_buffer(alias);
    EXPECT_FALSE(group.is_symmetric(alias) || group.is_symmetric(buffer));
    EXPECT_ERROR(tb::InvalidArgument, "symmetric memory", group.put(alias, buffer, 0));
    expect_reachable(group, group.register_buffer(buffer).reshape({-1}), buffer);
  });
}

TEST(GroupRegistration, TakesManyAdjacentRangesThatLieElsewhereOnEachRank) {
  on_ranks(3, [](const tb::Group& group) {
    constexpr std::int64_t length = 777;
    const tb::Tensor buffer = tb::empty({70 * length}, tb::uint8);
    tb::fill_bytes(buffer, 0xEE);
    const std::int64_t first = 1 + 13 * group.rank();
    std::vector<tb::Tensor> aliases;
    for (std::int64_t at = first; aliases.size() < 64; at += length) {
      aliases.push_back(group.register_buffer(buffer.slice(0, at, at + length)));
    }
    for (std::size_t index = 1; index < 64; index += 2) group.unregister_buffer(aliases[index]);
    for (std::size_t index = 0; index < 64; index += 2) {
      const std::int64_t at = first + static_cast<std::int64_t>(index) * length;
      const tb::Tensor range = buffer.slice(0, at, at + length);
      expect_reachable(group, range, range);
      EXPECT_EQ(bytes_of(aliases[index + 1]), Bytes(length, 0xEE));
      EXPECT_FALSE(group.is_symmetric(buffer.slice(0, at - 1, at + 1)));
      EXPECT_FALSE(group.is_symmetric(buffer.slice(0, at, at + length + 1)));
    }
  });
}

TEST(GroupRegistration, OnATeamReachesThatTeamOnly) {
  on_ranks(4, [](const tb::Group& group) {
    const tb::Group team = *group.split(group.rank() % 2, -group.rank());
    const tb::Tensor buffer = tb::empty({5000}, tb::uint8);
    const tb::Tensor alias = team.register_buffer(buffer);
    expect_reachable(team, alias, buffer);
    EXPECT_TRUE(team.is_symmetric(alias));
    EXPECT_FALSE(group.is_symmetric(alias));
    EXPECT_ERROR(tb::InvalidArgument, "is not in", group.peer(alias, next_rank(group)));
    EXPECT_ERROR(tb::InvalidArgument, "another team", group.unregister_buffer(alias));
    team.barrier();
    tb::fill_bytes(buffer, 1);
    group.all_reduce(alias);
    EXPECT_EQ(bytes_of(buffer), Bytes(5000, 4));
  });
}

TEST(GroupRegistration, TakesAnyRangeOfASharedMappingWhoseDescriptorMayThenClose) {
  on_ranks(2, [](const tb::Group& group) {
    tb::os::Descriptor file = new_file(4 * page);
    const std::int64_t first = 100 + 5000 * group.rank();
    const tb::Tensor buffer = map_file(file.get(), page, 2 * page).slice(0, first, first + page);
    const tb::Tensor alias = group.register_buffer(buffer, {.descriptor = file.get()});
    file.close();
    expect_reachable(group, alias, buffer);
  });
}

TEST(GroupRegistration, TakesPartsOfOneFileUnlessTheyOverlap) {
  const TemporaryFolder folder;
  folder.write("file", std::string(page, 'x'));
  on_ranks(2, [&](const tb::Group& group) {
    const tb::os::Descriptor file(::open((folder.path() / "file").c_str(), O_RDWR | O_CLOEXEC),
                                  "cannot open the file");
    const tb::Tensor whole = map_file(file.get(), 0, page);
    const std::int64_t first = 1000 * group.rank();
    EXPECT_ERROR(
        tb::InvalidArgument, "the same memory",
        group.register_buffer(whole.slice(0, first, first + 1001), {.descriptor = file.get()}));
    const tb::Tensor part = whole.slice(0, first, first + 1000);
    expect_reachable(group, group.register_buffer(part, {.descriptor = file.get()}), part);
  });
}

TEST(GroupRegistration, HoldsTheBufferUntilItIsUnregisteredAndUnviewed) {
  on_ranks(2, [](const tb::Group& group) {
    const tb::Tensor memory = tb::empty({100}, tb::uint8);
    int deletions = 0;
    static_cast<void>(group.register_buffer(tb::from_blob(
        memory.data<void>(), {100}, tb::uint8, {.deleter = [&](void*) { ++deletions; }})));
    expect_reachable(group, memory, memory);
    std::optional<tb::Tensor> theirs = group.peer(memory, next_rank(group));
    group.unregister_buffer(memory);
    EXPECT_EQ(deletions, 0);
    EXPECT_EQ(bytes_of(*theirs), random_bytes(100, static_cast<std::uint64_t>(group.rank())));
    theirs.reset();
    EXPECT_EQ(deletions, 1);
  });
}

TEST(GroupRegistration, RefusesOnEveryRankWhatOneRankCannotShare) {
  on_ranks(3, [](const tb::Group& group) {
    const tb::Tensor good = tb::empty({page}, tb::uint8);
    const auto offer = [&](const tb::Tensor& bad, std::optional<int> descriptor = {}) {
      return group.rank() == 1 ? group.register_buffer(bad, {.descriptor = descriptor})
                               : group.register_buffer(good);
    };
    const tb::os::Descriptor file = new_file(page);
    const tb::os::Descriptor other = new_file(page);
    const tb::Tensor mapping = map_file(file.get(), 0, page);
    const char* remedy = "allocate it with tensorbus.empty";
    EXPECT_ERROR(tb::Unsupported, remedy, offer(ordinary(Bytes(page))));
    EXPECT_ERROR(tb::Unsupported, remedy, offer(ordinary(Bytes(page)), file.get()));
    EXPECT_ERROR(tb::Unsupported, remedy, offer(mapping));
    EXPECT_ERROR(tb::Unsupported, remedy,
                 offer(map_file(file.get(), 0, page, MAP_PRIVATE), file.get()));
    EXPECT_ERROR(tb::InvalidArgument, "not a mapping of", offer(mapping, other.get()));
    EXPECT_ERROR(tb::InvalidArgument, "past its end",
                 offer(map_file(file.get(), page, page), file.get()));
    EXPECT_ERROR(tb::Error, "descriptor -1", offer(mapping, -1));
    EXPECT_ERROR(tb::PermissionDenied, "read-only",
                 offer(tb::from_blob(good.data<const void>(), {page}, tb::uint8)));
    EXPECT_ERROR(tb::InvalidArgument, "contiguous", offer(good.slice(0, 0, page, 2)));
    EXPECT_ERROR(tb::InvalidArgument, "empty", offer(good.slice(0, 0, 0)));
    EXPECT_ERROR(tb::InvalidArgument, "disagree", offer(good.slice(0, 0, page - 1)));
    EXPECT_ERROR(tb::InvalidArgument, "already symmetric", offer(group.empty({page}, tb::uint8)));
    EXPECT_FALSE(group.is_symmetric(good));
    expect_reachable(group, group.register_buffer(good), good);
  });
}

TEST(GroupRegistration, RefusesOverlapsAndRanksThatGiveOneBuffer) {
  const tb::Tensor common = tb::empty({100}, tb::uint8);
  on_ranks(2, [&](const tb::Group& group) {
    EXPECT_ERROR(tb::InvalidArgument, "the same memory", group.register_buffer(common));
    const tb::Tensor buffer = tb::empty({300}, tb::uint8);
    const tb::Tensor middle = group.register_buffer(buffer.slice(0, 100, 200));
    for (const auto& [first, end] : {std::pair{0, 101}, {199, 300}, {0, 300}, {120, 130}}) {
      EXPECT_ERROR(tb::InvalidArgument, "already symmetric",
                   group.register_buffer(buffer.slice(0, first, end)));
    }
    const tb::Tensor start = group.register_buffer(buffer.slice(0, 0, 100));
    EXPECT_ERROR(tb::InvalidArgument, "disagree",
                 group.unregister_buffer(group.rank() == 0 ? start : middle));
    EXPECT_ERROR(tb::InvalidArgument, "call unregister_buffer", group.free(start));
    expect_reachable(group, start, start);
    expect_reachable(group, middle, middle);
  });
}

}  // namespace
