#include <iceoryx_hoofs/log/logmanager.hpp>
#include <iceoryx_posh/popo/untyped_publisher.hpp>
#include <iceoryx_posh/popo/untyped_subscriber.hpp>
#include <iceoryx_posh/runtime/posh_runtime.hpp>
#include <thread>

#include "messages/link.hpp"

namespace {

namespace popo = iox::popo;

iox::capro::ServiceDescription topic_of(int side) {
  return {"tensorbus", "bench", {iox::cxx::TruncateToCapacity, std::to_string(side)}};
}

/// It polls, and works in place at both ends.
class Iceoryx {
 public:
  explicit Iceoryx(int side)
      : publisher_(topic_of(side),
                   {.subscriberTooSlowPolicy = popo::ConsumerTooSlowPolicy::WAIT_FOR_CONSUMER}),
        subscriber_(topic_of(1 - side),
                    {.queueFullPolicy = popo::QueueFullPolicy::BLOCK_PRODUCER}) {
    while (!publisher_.hasSubscribers()) std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }

  template <class T>
  void send(const auto& fill) {
    const auto room = publisher_.loan(sizeof(T), 64);
    if (room.has_error()) throw std::runtime_error("iceoryx has no chunk to lend");
    fill(*static_cast<T*>(room.value()));
    publisher_.publish(room.value());
  }

  template <class T>
  bool receive(const auto& look) {
    while (true) {
      const auto chunk = subscriber_.take();
      if (chunk.has_error()) continue;
      const bool good = look(*static_cast<const T*>(chunk.value()));
      subscriber_.release(chunk.value());
      return good;
    }
  }

 private:
  popo::UntypedPublisher publisher_;
  popo::UntypedSubscriber subscriber_;
};

}  // namespace

std::unique_ptr<Link> link_by_iceoryx(int side) {
  iox::log::LogManager::GetLogManager().SetDefaultLogLevel(iox::log::LogLevel::kError,
                                                           iox::log::LogLevelOutput::kHideLogLevel);
  iox::runtime::PoshRuntime::initRuntime(
      {iox::cxx::TruncateToCapacity, "tensorbus-bench-" + std::to_string(side)});
  return std::make_unique<LinkOver<Iceoryx>>(side);
}
