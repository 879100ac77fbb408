#include <sys/msg.h>

#include <array>

#include "support.hpp"

namespace {

namespace fd = tb::fastdeploy;

struct Speculative {
  long type = 0;
  std::array<std::int32_t, 2 + 256 + 256 * 6> words{};
};

class TokenQueue : public testing::Test {
 protected:
  void SetUp() override {
    for (int id = 1; id < 256 && queue < 0; ++id) {
      key = fd::queue_key(folder.path(), {.id = id});
      queue = ::msgget(key, IPC_CREAT | IPC_EXCL | 0600);
    }
    if (queue < 0) GTEST_SKIP() << "needs System V queues";
  }
  void TearDown() override { ::msgctl(queue, IPC_RMID, nullptr); }

  test::TemporaryFolder folder;
  std::int32_t key = 0;
  int queue = -1;
};

TEST_F(TokenQueue, AStepHasTheWordsOfThePlainCalls) {
  const std::array<std::int64_t, 4> tokens{0, 11, 12, 13};
  const std::array<std::int32_t, 2> counts{2, -9};
  fd::QueueWriter(key, {.message_id = 5})
      .send(tb::from_blob(tokens.data(), {2, 2}, tb::int64),
            tb::from_blob(counts.data(), {2}, tb::int32), {.stop = true});

  Speculative expected{1, {-5, 2, 2, -9}};
  expected.words[259] = 11;
  expected.words[264] = 12;
  expected.words[265] = 13;
  Speculative sent;
  ASSERT_EQ(::msgrcv(queue, &sent, sizeof sent.words, 1, IPC_NOWAIT), 7176);
  EXPECT_EQ(sent.words, expected.words);

  ASSERT_EQ(::msgsnd(queue, &expected, sizeof expected.words, IPC_NOWAIT), 0);
  const fd::QueueStep step = fd::QueueReader(key).receive(tb::Duration::zero());
  EXPECT_EQ(step.tokens, (std::vector<std::vector<std::int32_t>>{{0, 11}, {}}));
  EXPECT_EQ(step.states, (std::vector{tb::SlotState::running, tb::SlotState::preempted}));
  EXPECT_TRUE(step.stop);
}

TEST_F(TokenQueue, AQueueTooSmallForAMessageIsNotWaitedFor) {
  msqid_ds status{};
  ASSERT_EQ(::msgctl(queue, IPC_STAT, &status), 0);
  status.msg_qbytes = 1000;
  ASSERT_EQ(::msgctl(queue, IPC_SET, &status), 0);
  EXPECT_ERROR(tb::Unsupported, "msgmnb", fd::QueueWriter(key).reschedule({}));
}

}  // namespace
