#include "bus/state.hpp"

#include "base/error.hpp"
#include "keeper/directory.hpp"

namespace tensorbus::detail {

BusState::BusState(const std::filesystem::path& directory, Duration connect_timeout)
    : directory_(keeper::resolve_directory(directory)),
      connect_timeout_(connect_timeout),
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

void BusState::close() {
  std::shared_ptr<Publisher> session;
  {
    const os::ProcessLock lock;
    session.swap(session_);
    if (!birthplace_.is_this_process()) return;
  }
  if (session) session->close();
}

}  // namespace tensorbus::detail
