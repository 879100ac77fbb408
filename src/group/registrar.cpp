#include "group/registrar.hpp"

#include <algorithm>
#include <list>
#include <set>

#include "base/settings.hpp"
#include "group/meeting.hpp"
#include "os/file.hpp"
#include "os/threads.hpp"

namespace tensorbus::group {
namespace {

using namespace std::chrono_literals;
using keeper::Frame;

constexpr Duration longest_idle = 10min;

class Desk {
 public:
  Desk(std::unique_ptr<net::Gate> gate, std::string job) noexcept
      : gate_(std::move(gate)), job_(std::move(job)) {}

  void run(const std::atomic<bool>& stopped) {
    for (Deadline expiry = Deadline::after(longest_idle);
         !stopped && !is_full() && !expiry.expired();) {
      serve();
      if (!callers_.empty()) expiry = Deadline::after(longest_idle);
    }
    // A rank that hears may at once look for the next group's registrar, at the same address.
    gate_.reset();
    if (!is_full()) return;
    Roll roll{os::random_id(), std::vector<Whereabouts>(static_cast<std::size_t>(size_))};
    for (const Caller& caller : callers_) {
      if (caller.enrolment) roll.ranks.data()[caller.enrolment->rank] = caller.enrolment->where;
    }
    for (Caller& caller : callers_) caller.connection.queue(Frame::of(roll));
    poll_until(Deadline::after(10s), [&] {
      callers_.remove_if([](Caller& caller) { return has_heard_all(caller); });
      return callers_.empty();
    });
  }

 private:
  struct Caller {
    keeper::Connection connection;
    std::optional<Enrolment> enrolment{};
  };

  static bool has_heard_all(Caller& caller) try {
    return caller.connection.flush();
  } catch (const Error&) {
    return true;
  }

  [[nodiscard]] bool is_full() const {
    const auto count =
        std::ranges::count_if(callers_, [](auto& one) { return one.enrolment.has_value(); });
    return count > 0 && count == size_;
  }

  void serve() {
    std::vector<pollfd> watched;
    for (const Caller& caller : callers_)
      watched.push_back({caller.connection.socket(), POLLIN, 0});
    for (os::Descriptor& socket : gate_->serve(interrupt_period, std::move(watched))) {
      callers_.push_back({{std::move(socket), largest_control_message}});
    }
    std::erase_if(callers_, [this](Caller& caller) { return !attend(caller); });
  }

  /// False if the caller has gone, or has been turned away.
  bool attend(Caller& caller) try {
    while (const std::optional<Frame> frame = caller.connection.receive()) {
      if (frame->kind == WhoIsMissing::kind) fail_missing(size_, missing(), false);
      caller.enrolment = check(*frame);
      size_ = caller.enrolment->size;
      ever_came_.insert(caller.enrolment->rank);
    }
    return true;
  } catch (const Error& error) {
    caller.connection.queue(Frame::of(keeper::Failure{error.kind(), error.what()}));
    has_heard_all(caller);
    caller.enrolment.reset();
    return false;
  }

  [[nodiscard]] Enrolment check(const Frame& frame) const {
    check_format(decode<std::uint32_t>(frame.body));
    auto own = frame.as<Enrolment>();
    if (own.job != job_)
      fail<AlreadyExists>(
          "the ranks of another launch are meeting at that address; give each its own");
    if (own.size > limits::group_ranks || own.rank < 0 || own.rank >= own.size) {
      fail<Corrupt>("its rank or its size is out of range");
    }
    for (const Caller& other : callers_) {
      if (other.enrolment)
        check_fits(own.rank, own.size, other.enrolment->rank, other.enrolment->size);
    }
    return own;
  }

  // Ranks time out at about the same moment, so those that never came are the ones to name.
  [[nodiscard]] std::vector<std::int64_t> missing() const {
    std::vector<std::int64_t> never;
    std::vector<std::int64_t> gone;
    for (int rank = 0; rank < size_; ++rank) {
      const auto is_it = [&](const Caller& one) {
        return one.enrolment && one.enrolment->rank == rank;
      };
      if (std::ranges::none_of(callers_, is_it))
        (ever_came_.contains(rank) ? gone : never).push_back(rank);
    }
    return never.empty() ? gone : never;
  }

  std::unique_ptr<net::Gate> gate_;
  std::string job_;
  std::list<Caller> callers_;
  std::set<int> ever_came_;
  int size_ = 0;
};

}  // namespace

Registrar::Registrar(const Rendezvous& rendezvous) {
  auto gate = std::make_unique<net::Gate>(rendezvous.address, rendezvous.secret);
  address_ = gate->address();
  const auto run = [desk = std::make_shared<Desk>(std::move(gate), rendezvous.job),
                    stopped = stopped_] {
    try {
      desk->run(*stopped);
    } catch (const std::exception& error) {
      log(error.what());
    }
  };
  thread_ = os::start_thread("tb-registrar", run);
}

Registrar::~Registrar() {
  if (!thread_.joinable()) return;
  *stopped_ = true;
  thread_.join();
}

Roll enrol(keeper::Connection& registrar, const Enrolment& own, Deadline deadline) try {
  std::optional<Frame> reply = registrar.exchange(Frame::of(own), deadline);
  if (!reply) reply = registrar.exchange(Frame::of(WhoIsMissing{}), Deadline::after(1s));
  if (!reply) fail<Timeout>("the process that gathers its ranks does not answer");
  Roll roll = reply->as<Roll>();
  if (std::ssize(roll.ranks) != own.size) fail<Corrupt>("its roll has {} ranks", roll.ranks.size());
  return roll;
} catch (const PeerDied&) {
  fail<PeerDied>("the process that gathers its ranks has given up, or gone");
}

}  // namespace tensorbus::group
