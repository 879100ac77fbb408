#include <atomic>
#include <future>
#include <optional>

#include "support.hpp"

namespace test {
namespace {

using namespace std::chrono_literals;

class Snapshots : public OnDevice {
 protected:
  static tb::Tensor holding(const Bytes& bytes) { return Buffer(device(), bytes).tensor(); }

  std::uint64_t publish(const Bytes& bytes, const tb::PublishOptions& options = {}) const {
    return bus.publish("name", {{"w", holding(bytes)}}, options);
  }

  const PrivateBus bus;
  const Bytes first = random_bytes(4096, 1);
  const Bytes second = random_bytes(4096, 2);
};
ON_EVERY_DEVICE(Snapshots);
ALSO_ON_OPENCL(Snapshots);

/// What a device that publishes by copies refuses.
using SharedWrites = Snapshots;
ON_EVERY_DEVICE(SharedWrites);

TEST_P(Snapshots, ReachAnotherProcess) {
  EXPECT_EQ(publish(first, {.metadata = {{"run", "a"}}, .step = 7}), 1U);
  EXPECT_TRUE(same_bytes(bus.read_elsewhere("name"), first));
  const tb::Snapshot snapshot = bus.open("name");
  EXPECT_EQ(snapshot["w"].device(), device());
  EXPECT_EQ(snapshot.step(), 7);
  EXPECT_EQ(snapshot.metadata().at("run"), "a");
  EXPECT_FALSE(snapshot.live());
  EXPECT_EQ(snapshot.copied(), !device().supports(tb::Capability::sharing));
  EXPECT_FALSE(snapshot["w"].writable());
  EXPECT_ERROR(tb::NotFound, "other", snapshot["other"]);
}

TEST_P(Snapshots, KeepTiesScalarsEmptyTensorsAndStrides) {
  const tb::Tensor tied = holding(first);
  const tb::Tensor small = holding({0, 1, 2, 3, 4, 5});
  bus.publish("name", {{"embedding", tied},
                       {"head", tied},
                       {"scalar", holding({9}).reshape({})},
                       {"none", tb::empty({0, 3}, tb::float32, device())},
                       {"turned", small.reshape({2, 3}).permute({1, 0})},
                       {"backwards", holding({1, 2, 3, 4}).slice(0, 3, -1, -2)}});
  const tb::Snapshot snapshot = bus.open("name");
  const auto packed = [&](const char* name) { return bytes_of(snapshot[name].copy_to("cpu")); };
  EXPECT_EQ(snapshot["embedding"].data<const void>(), snapshot["head"].data<const void>());
  EXPECT_TRUE(snapshot["scalar"].shape().empty());
  EXPECT_EQ(packed("scalar"), Bytes{9});
  EXPECT_EQ(list(snapshot["none"].shape()), (tb::Shape{0, 3}));
  EXPECT_EQ(packed("turned"), (Bytes{0, 3, 1, 4, 2, 5}));
  EXPECT_EQ(packed("backwards"), (Bytes{4, 2}));
}

TEST_P(Snapshots, ATensorOutlivesLaterVersionsAndRemoval) {
  publish(first);
  const tb::Tensor kept = bus.open("name")["w"];
  for (std::uint64_t version = 2; version < 6; ++version) EXPECT_EQ(publish(second), version);
  bus.remove("name");
  EXPECT_ERROR(tb::NotFound, "name", bus.open("name"));
  EXPECT_TRUE(same_bytes(bytes_of(kept), first));
  EXPECT_EQ(publish(first), 6U);
}

TEST_P(Snapshots, ADraftShowsOnlyOnceCommitted) {
  const auto filled = [&](const Bytes& bytes) {
    tb::Draft draft = bus.create("name", {{"w", {{4096}, tb::uint8}}}, {.device = device()});
    tb::copy(draft["w"], holding(bytes));
    return draft;
  };
  tb::Draft draft = filled(first);
  EXPECT_ERROR(tb::NotFound, "name", bus.open("name"));
  const std::uint64_t version = draft.commit();
  EXPECT_ERROR(tb::Error, "", draft.commit());
  filled(second);
  EXPECT_EQ(bus.open("name").version(), version);
  EXPECT_TRUE(same_bytes(bytes_of(bus.open("name")["w"]), first));
}

TEST_P(SharedWrites, WithoutACopyReadersSeeTheOwnersLaterWrites) {
  const tb::Tensor own = holding(first).copy_to(device());
  bus.publish("name", {{"w", own}}, {.copy = false});
  const tb::Snapshot snapshot = bus.open("name");
  tb::copy(own, holding(second));
  EXPECT_TRUE(snapshot.live());
  EXPECT_TRUE(same_bytes(bytes_of(snapshot["w"]), second));
  EXPECT_TRUE(same_bytes(bus.read_elsewhere("name"), second));
}

TEST_P(SharedWrites, WorkOnlyIfThePublisherAllows) {
  publish(first);
  EXPECT_ERROR(tb::PermissionDenied, "writable", bus.open("name", {.writable = true}));
  publish(first, {.writable = true});
  tb::copy(bus.open("name", {.writable = true})["w"], holding(second));
  EXPECT_TRUE(same_bytes(bytes_of(bus.open("name")["w"]), second));
}

TEST_P(Snapshots, PrivateWritesStayLocal) {
  publish(first);
  const tb::Snapshot mine = bus.open("name", {.private_tensors = {"w"}});
  tb::copy(mine["w"], holding(second));
  EXPECT_TRUE(same_bytes(bytes_of(mine["w"]), second));
  EXPECT_TRUE(same_bytes(bytes_of(bus.open("name")["w"]), first));
}

TEST_P(Snapshots, ReadIntoChecksEverythingBeforeWriting) {
  bus.publish("name", {{"a", holding(first)}, {"b", holding(first)}});
  const tb::Snapshot snapshot = bus.open("name");
  const tb::Tensor target = holding(second);
  EXPECT_ERROR(tb::InvalidArgument, "\"b\"",
               snapshot.read_into({{"a", target}, {"b", holding({1})}}));
  EXPECT_TRUE(same_bytes(bytes_of(target), second));
  snapshot.read_into({{"a", target}});
  EXPECT_TRUE(same_bytes(bytes_of(target), first));
}

TEST_P(Snapshots, SurviveSavingAndLoading) {
  const TemporaryFolder folder;
  publish(first, {.metadata = {{"run", "a"}}});
  bus.open("name").save(folder.path());
  std::uint64_t done = 0;
  bus.load("loaded", folder.path(),
           {.device = device(), .progress = [&](std::uint64_t now, std::uint64_t) { done = now; }});
  EXPECT_EQ(done, first.size());
  EXPECT_EQ(bus.open("loaded").metadata().at("run"), "a");
  EXPECT_TRUE(same_bytes(bytes_of(bus.open("loaded")["w"]), first));
}

/// Memory from the device's own allocator, shared with no copy.
using UsersMemory = Snapshots;
ON_EVERY_ACCELERATOR(UsersMemory);

TEST_P(UsersMemory, TheMiddleOfABlockReachesAnotherProcessButCannotPersist) {
  const Bytes bytes = random_bytes(4 * mebibyte);
  const tb::Tensors middle{{"w", holding(bytes).slice(0, 4099, 9000)}};
  EXPECT_ERROR(tb::Unsupported, "persist",
               bus.publish("name", middle, {.copy = false, .persist = true}));
  bus.publish("name", middle, {.copy = false});
  const Bytes expected(bytes.begin() + 4099, bytes.begin() + 9000);
  EXPECT_TRUE(same_bytes(bus.read_elsewhere("name"), expected));
  EXPECT_TRUE(same_bytes(bytes_of(bus.open("name")["w"]), expected));
}

struct Names : testing::Test {
  const PrivateBus bus;
  const tb::Tensors tensors{{"w", Buffer("cpu", {1, 2, 3}).tensor()}};
};

TEST_F(Names, OrdinaryHostMemoryIsNeverCopiedSilently) {
  EXPECT_ERROR(tb::Unsupported, "empty", bus.publish("name", tensors, {.copy = false}));
  EXPECT_TRUE(bus.list().empty());
}

TEST_F(Names, BadOnesAreRefused) {
  using namespace std::string_literals;
  for (const std::string& name : {""s, "a\0b"s, "\xff"s, std::string(1025, 'n')}) {
    EXPECT_ERROR(tb::InvalidArgument, "name", bus.publish(name, tensors));
  }
}

TEST_F(Names, OpenWaitsForANewerVersionOrTimesOut) {
  bus.publish("name", tensors);
  EXPECT_ERROR(tb::Timeout, "name", bus.open("name", {.newer_than = 1, .timeout = 20ms}));
  auto newer = std::async(std::launch::async, [&] {
    return bus.open("name", {.newer_than = 1, .timeout = 20s}).version();
  });
  bus.publish("name", tensors);
  EXPECT_EQ(newer.get(), 2U);
  EXPECT_ERROR(tb::NotFound, "name", bus.open("name", {.version = 1}));
}

TEST_F(Names, ClosingEndsAllButThePersistent) {
  const tb::Bus publisher(bus.directory());
  publisher.publish("passing", tensors);
  publisher.publish("lasting", tensors, {.persist = true});
  const tb::Snapshot lasting = bus.open("lasting");
  EXPECT_TRUE(lasting.publisher_alive());
  publisher.close();
  EXPECT_ERROR(tb::NotFound, "persist", bus.open("passing"));
  EXPECT_FALSE(lasting.publisher_alive());
  EXPECT_EQ(bus.list().size(), 1U);
}

TEST_F(Names, DestroyingABusEndsNothing) {
  tb::Bus(bus.directory()).publish("name", tensors);
  EXPECT_EQ(bus.read_elsewhere("name"), (Bytes{1, 2, 3}));
}

TEST_F(Names, DescribeListsTheTensors) {
  bus.publish("name", tensors, {.persist = true});
  const tb::Description description = bus.describe("name");
  EXPECT_EQ(description.listing.nbytes, 3U);
  EXPECT_TRUE(description.listing.persist);
  ASSERT_EQ(description.tensors.size(), 1U);
  EXPECT_EQ(description.tensors[0].shape, tb::Shape{3});
  EXPECT_EQ(description.tensors[0].dtype, tb::uint8);
}

TEST_F(Names, RemoveWaitsForReadersToLetGo) {
  bus.publish("name", tensors);
  const tb::Bus reader(bus.directory());
  std::optional held = reader.open("name");
  EXPECT_ERROR(tb::Timeout, "name", bus.remove("name", {.after_readers = 1, .timeout = 50ms}));
  held.reset();
  bus.remove("name", {.after_readers = 1, .timeout = 20s});
  EXPECT_TRUE(bus.list().empty());
}

TEST_F(Names, OneOfManyRacersMakesItAndAnotherTakesOverIfThatThrows) {
  std::atomic<int> attempts = 0;
  const auto make = [&] {
    if (attempts++ == 0) throw std::domain_error("the first maker fails");
    bus.publish("name", tensors);
  };
  std::vector<std::future<tb::Snapshot>> racers(6);
  for (auto& racer : racers) {
    racer = std::async(std::launch::async,
                       [&] { return bus.open_or_create("name", make, {.timeout = 20s}); });
  }
  int failures = 0;
  for (auto& racer : racers) {
    try {
      EXPECT_EQ(racer.get().version(), 1U);
    } catch (const std::domain_error&) {
      ++failures;
    }
  }
  EXPECT_EQ(failures, 1);
  EXPECT_EQ(attempts, 2);
}

TEST_F(Names, ReadersNeverSeeAMixOfVersions) {
  const auto publish = [&](int value) {
    const Bytes bytes(mebibyte, static_cast<std::uint8_t>(value));
    bus.publish("name", {{"w", Buffer("cpu", bytes).tensor()}});
  };
  publish(1);
  auto writer = std::async(std::launch::async, [&] {
    for (int version = 2; version <= 100; ++version) publish(version);
  });
  do {
    const tb::Snapshot snapshot = bus.open("name");
    const Bytes expected(mebibyte, static_cast<std::uint8_t>(snapshot.version()));
    ASSERT_TRUE(same_bytes(bytes_of(snapshot["w"]), expected));
  } while (writer.wait_for(0s) != std::future_status::ready);
  writer.get();
}

}  // namespace
}  // namespace test
