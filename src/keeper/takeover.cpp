#include "keeper/takeover.hpp"

#include <unistd.h>

#include <fstream>

#include "base/error.hpp"
#include "keeper/dial.hpp"
#include "os/file.hpp"

namespace tensorbus::keeper {
namespace {

using namespace std::chrono_literals;

/// Well within a client's patience, because nobody else is served meanwhile.
constexpr Duration longest_stall = 3s;
constexpr Duration patience = 10s;

[[noreturn]] void fail_occupied(const Directory& directory) {
  std::string pid = "unknown";
  std::ifstream(directory.file("keeper.pid")) >> pid;
  fail<AlreadyExists>("a keeper is already running (process {}); use it, or end that process first",
                      pid);
}

/// False if no keeper listens, or it hung up.
bool ask_for(Inheritance& inheritance) try {
  auto keeper = dial(inheritance.directory, {.session = os::random_id(), .pid = ::getpid()},
                     Deadline::after(patience));
  if (!keeper) return false;
  inheritance.versions.clear();
  while (true) {
    auto frame = keeper->exchange(Frame::of(TakeOver{}), Deadline::after(patience));
    if (!frame) fail_unanswered();
    if (frame->kind == Kind::yielded) {
      frame->expect(Kind::yielded);
      if (frame->descriptors.empty()) fail_occupied(inheritance.directory);
      inheritance.directory = Directory(std::move(*frame->descriptors.front()));
      return true;
    }
    frame->expect(Kind::restore);
    inheritance.versions.push_back(std::move(*frame));
  }
} catch (const PeerDied&) {
  return false;
}

}  // namespace

Inheritance acquire(const std::filesystem::path& path, bool take_over) {
  Inheritance inheritance{Directory(path, Directory::IfAbsent::create)};
  // A keeper that is starting or ending has the lock and does not listen.
  const bool acquired = poll_until(Deadline::after(take_over ? patience : 0s), [&] {
    return inheritance.directory.try_lock() || (take_over && ask_for(inheritance));
  });
  if (!acquired) fail_occupied(inheritance.directory);
  return inheritance;
}

void yield_to(Connection& taker, const Catalog& catalog, const Directory& directory) {
  const os::SharedDescriptor lock = os::share(directory.duplicate());
  for (const Part* part : catalog.parts()) {
    os::Descriptors descriptors;
    part->attach(part->ledger.descriptor(), descriptors);
    const auto next = taker.exchange(Frame::of(Restore{part->entry}, std::move(descriptors)),
                                     Deadline::after(longest_stall));
    if (!next) fail<Timeout>("the keeper that was taking over has stalled");
    next->expect(Kind::take_over);
  }
  // The lock goes only once the taker has all else, and cannot be called back: were this keeper to
  // resume after sending it, a taker that was only slow would make a second keeper.
  taker.queue(Frame::of(Yielded{}, {lock}));
  if (!taker.flush()) fail<Timeout>("the keeper that was taking over does not read");
}

}  // namespace tensorbus::keeper
