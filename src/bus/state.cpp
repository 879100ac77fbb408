#include "bus/state.hpp"

#include "base/error.hpp"
#include "channel/sender.hpp"
#include "keeper/directory.hpp"
#include "snapshot/read_cache.hpp"

namespace tensorbus::detail {

BusState::BusState(const std::filesystem::path& directory, Duration connect_timeout)
    : directory_(keeper::resolve_directory(directory)),
      connect_timeout_(connect_timeout),
      cache_(std::make_shared<ReadCache>()),
      session_(std::make_shared<Publisher>(directory_, connect_timeout)) {}

std::shared_ptr<Publisher> BusState::session() {
  for (std::shared_ptr<Publisher> fresh;;
       fresh = std::make_shared<Publisher>(directory_, connect_timeout_)) {
    const os::ProcessLock lock;
    if (!session_) fail<Closed>("the Bus is closed");
    if (fresh && !birthplace_.is_this_process()) {
      session_.swap(fresh);
      birthplace_ = {};
    }
    if (birthplace_.is_this_process()) return session_;
  }
}

void BusState::close_later(const std::shared_ptr<Sender>& writer) {
  const os::ProcessLock lock;
  std::erase_if(writers_, [](const auto& known) { return known.expired(); });
  writers_.push_back(writer);
}

void BusState::close() {
  std::shared_ptr<Publisher> session;
  std::vector<std::weak_ptr<Sender>> writers;
  {
    const os::ProcessLock lock;
    session.swap(session_);
    writers.swap(writers_);
    if (!birthplace_.is_this_process()) return;
  }
  std::exception_ptr failure;
  for (const auto& known : writers) {
    try {
      const auto writer = known.lock();
      if (writer) in_context("close", writer->name(), [&] { writer->close(); });
    } catch (...) {
      if (!failure) failure = std::current_exception();
    }
  }
  if (session) session->close();
  cache_->clear();
  if (failure) std::rethrow_exception(failure);
}

}  // namespace tensorbus::detail
