#include "net/lifeline.hpp"

#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>

#include "os/threads.hpp"

namespace tensorbus::net {
namespace {

// The thread makes bare system calls, because a sanitizer takes a number for one file in all
// threads.

/// Leaves this thread with a table of its own, which has that descriptor alone.
bool keep_only(int descriptor) noexcept {
  constexpr long close_range = 436;  // on every architecture
  constexpr unsigned unshare = 2;    // CLOSE_RANGE_UNSHARE
  if (::syscall(close_range, descriptor + 1, ~0U, unshare) != 0) return false;
  ::syscall(close_range, 0, descriptor - 1, 0);
  return true;
}

}  // namespace

Lifeline::Lifeline(os::Descriptor socket) : socket_(std::move(socket)) {
  const auto has_own_table = std::make_shared<std::promise<bool>>();
  std::future<bool> started = has_own_table->get_future();
  thread_ = os::start_thread("tb-lifeline", [has_own_table, number = socket_.get(),
                                             released = released_.get_future().share()] {
    has_own_table->set_value(keep_only(number));
    released.wait();
    ::syscall(SYS_sendto, number, "", 1, MSG_NOSIGNAL, nullptr, 0);
  });
  if (started.get()) socket_.close();
}

Lifeline::~Lifeline() {
  released_.set_value();
  thread_.join();
}

bool has_snapped(os::Descriptor& socket) noexcept {
  if (!socket) return false;
  char byte = 0;
  const ssize_t count = ::recv(socket.get(), &byte, 1, MSG_DONTWAIT);
  if (count >= 0 || (errno != EAGAIN && errno != EINTR)) socket.close();
  return count == 0;
}

}  // namespace tensorbus::net
