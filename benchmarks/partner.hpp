// The other process of a benchmark.
#pragma once

#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdlib>
#include <system_error>
#include <utility>

#include "rounds.hpp"

template <class Result>
Result checked(Result result, const char* call) {
  if (result < 0) throw std::system_error(errno, std::generic_category(), call);
  return result;
}

/// Memory that later children share. It lasts as long as the program.
template <class T>
T& shared_with_children() {
  void* memory =
      ::mmap(nullptr, sizeof(T), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) checked(-1, "mmap");
  return *new (memory) T{};
}

/// A forked child, which is killed with this object or with its parent. Each side sends the other
/// plain values.
class Partner {
 public:
  explicit Partner(const std::function<void(const Partner& parent)>& body) {
    std::array<int, 2> ends{};
    checked(::socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()), "socketpair");
    pid_ = checked(::fork(), "fork");
    socket_ = ends[pid_ == 0 ? 0 : 1];
    ::close(ends[pid_ == 0 ? 1 : 0]);
    if (pid_ == 0) live(body);
  }
  Partner(const Partner&) = delete;
  Partner& operator=(const Partner&) = delete;

  ~Partner() {
    if (pid_ != 0) ::kill(pid_, SIGKILL);
    if (pid_ != 0) wait();
    ::close(socket_);
  }

  void wait() { ::waitpid(std::exchange(pid_, 0), nullptr, 0); }

  template <class T>
  void tell(const T& value) const {
    checked(::send(socket_, &value, sizeof value, MSG_NOSIGNAL), "send");
  }

  template <class T>
  T hear() const {
    T value{};
    if (checked(::recv(socket_, &value, sizeof value, 0), "recv") != sizeof value) {
      throw std::runtime_error("the other process has ended");
    }
    return value;
  }

 private:
  [[noreturn]] void live(const std::function<void(const Partner&)>& body) const {
    ::prctl(PR_SET_PDEATHSIG, SIGKILL);
    try {
      body(*this);
    } catch (const std::exception& error) {
      std::cerr << error.what() << '\n';
      ::_exit(1);
    }
    // A peer may take leave of its daemon in a static destructor.
    std::exit(0);
  }

  pid_t pid_;
  int socket_;
};
