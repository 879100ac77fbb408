#include "compat/system_v.hpp"

#include <sys/msg.h>
#include <unistd.h>

#include <cstring>

#include "base/deadline.hpp"
#include "base/error.hpp"

namespace tensorbus::system_v {
namespace {

constexpr long message_type = 1;
constexpr unsigned short private_mode = 0600;
constexpr std::size_t default_message_limit = 8192;

/// A message as the kernel takes it: its type, and then its text.
std::vector<long> envelope_for(std::size_t bytes) {
  return std::vector<long>(1 + (bytes + sizeof(long) - 1) / sizeof(long));
}

void check_key(std::int32_t key) {
  if (key == IPC_PRIVATE) fail<InvalidArgument>("no other process can find the key 0");
}

msqid_ds status_of(int queue) {
  msqid_ds status{};
  if (::msgctl(queue, IPC_STAT, &status) == 0) return status;
  if (errno == EINVAL || errno == EIDRM) fail<Closed>("it has been removed");
  fail_system("cannot examine it");
}

/// A removed queue gives EINVAL, as a bad argument does.
[[noreturn]] void fail_on(int queue, std::string_view action, int code) {
  static_cast<void>(status_of(queue));
  fail_system(action, code);
}

/// Its creator keeps an owner's rights, whoever it is given to.
void check_owner(const ipc_perm& permissions) {
  for (const uid_t user : {permissions.uid, permissions.cuid}) {
    if (user != ::geteuid()) fail<PermissionDenied>("it belongs to user {}; use another id", user);
  }
}

bool try_send(int queue, const std::vector<long>& envelope, std::size_t bytes) {
  if (::msgsnd(queue, envelope.data(), bytes, IPC_NOWAIT) == 0) return true;
  const int code = errno;
  if (code == EAGAIN) return false;
  fail_on(queue, text("cannot send {} bytes, which kernel.msgmax must allow", bytes), code);
}

/// The text's size, or -1 if none is waiting. The envelope grows to fit.
ssize_t try_receive(int queue, std::vector<long>& envelope) {
  for (;; envelope.resize(2 * envelope.size())) {
    const std::size_t room = (envelope.size() - 1) * sizeof(long);
    const ssize_t bytes = ::msgrcv(queue, envelope.data(), room, 0, IPC_NOWAIT);
    if (bytes >= 0 || errno == ENOMSG) return bytes;
    if (errno != E2BIG) fail_on(queue, "cannot receive", errno);
  }
}

}  // namespace

int open_queue(std::int32_t key) {
  check_key(key);
  const int queue = ::msgget(key, IPC_CREAT | private_mode);
  if (queue < 0 && errno == ENOSPC) {
    fail<OutOfMemory>("there are too many queues; see ipcs -q, or raise kernel.msgmni");
  }
  if (queue < 0) fail_system("cannot open it");
  msqid_ds status = status_of(queue);
  check_owner(status.msg_perm);
  if ((status.msg_perm.mode & 0777U) == private_mode) return queue;
  status.msg_perm.mode = private_mode;
  if (::msgctl(queue, IPC_SET, &status) != 0) fail_on(queue, "cannot make it private", errno);
  return queue;
}

bool remove_queue(std::int32_t key) {
  check_key(key);
  const int queue = ::msgget(key, 0);
  if (queue >= 0 && ::msgctl(queue, IPC_RMID, nullptr) == 0) return true;
  if (errno == ENOENT || errno == EINVAL || errno == EIDRM) return false;
  fail_system("cannot remove it");
}

std::uint64_t drain(int queue) {
  std::vector<long> envelope = envelope_for(default_message_limit);
  const std::uint64_t waiting = status_of(queue).msg_qnum;
  std::uint64_t count = 0;
  while (count < waiting && try_receive(queue, envelope) >= 0) ++count;
  return count;
}

void send(int queue, std::span<const std::int32_t> words, Duration timeout) {
  const std::size_t bytes = words.size_bytes();
  std::vector<long> envelope = envelope_for(bytes);
  envelope[0] = message_type;
  std::memcpy(&envelope[1], words.data(), bytes);
  if (try_send(queue, envelope, bytes)) return;
  if (const auto room = status_of(queue).msg_qbytes; room < bytes) {
    fail<Unsupported>("it holds {} bytes, and a message has {}; raise kernel.msgmnb", room, bytes);
  }
  if (poll_until(Deadline::after(timeout), [&] { return try_send(queue, envelope, bytes); }))
    return;
  const msqid_ds status = status_of(queue);
  fail<Timeout>("it is full, with {} messages, and {}", status.msg_qnum,
                status.msg_lrpid == 0 ? "nobody has read from it"
                                      : text("process {} read from it last", status.msg_lrpid));
}

Words receive(int queue, Duration timeout) {
  std::vector<long> envelope = envelope_for(default_message_limit);
  ssize_t bytes = -1;
  const auto arrived = [&] { return (bytes = try_receive(queue, envelope)) >= 0; };
  if (!poll_until(Deadline::after(timeout), arrived)) fail<Timeout>("no message came in time");
  if (envelope[0] != message_type || bytes == 0 || bytes % 4 != 0) {
    fail<Corrupt>("a message has the type {} and {} bytes; it needs the type {} and 32-bit words",
                  envelope[0], bytes, message_type);
  }
  Words words(static_cast<std::size_t>(bytes) / 4);
  std::memcpy(words.data(), &envelope[1], static_cast<std::size_t>(bytes));
  return words;
}

}  // namespace tensorbus::system_v
