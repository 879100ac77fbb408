// Messages between two processes, each on a core of its own. cases/messages_cpp.py drives it.

#include <sched.h>

#include "messages/links.hpp"

namespace {

enum class Work : std::uint8_t { notes, steps, flood, leave };

struct Order {
  Work work;
  std::size_t link;
};

constexpr std::array<std::string_view, 6> link_names{"ours",    "limit",  "blocking",
                                                     "polling", "zeromq", "iceoryx"};

/// What both processes have.
struct Setting {
  std::string bus;
  bool has_roudi;
  std::array<SystemV, 2> queues{};
  BareMemory::Shared& bare = shared_with_children<BareMemory::Shared>();
};

/// In the order of link_names. An absent peer's is null.
std::array<std::unique_ptr<Link>, link_names.size()> open_links(const Setting& setting, int side) {
  const SystemV& out = setting.queues.at(side == 0 ? 0 : 1);
  const SystemV& in = setting.queues.at(side == 0 ? 1 : 0);
  return {
      std::make_unique<Ours>(tb::Bus(setting.bus), side),
      std::make_unique<BareMemory>(setting.bare),
      std::make_unique<LinkOver<QueuePair>>(out, in, false),
      std::make_unique<LinkOver<QueuePair>>(out, in, true),
#ifdef HAS_ZEROMQ
      link_by_zeromq(setting.bus, side),
#else
      nullptr,
#endif
#ifdef HAS_ICEORYX
      setting.has_roudi ? link_by_iceoryx(side) : nullptr,
#endif
  };
}

/// Only this thread, so a peer's own threads may run on any core.
void pin_to_core(int rank) {
  cpu_set_t cores;
  checked(::sched_getaffinity(0, sizeof cores, &cores), "sched_getaffinity");
  for (std::size_t core = 0; core < CPU_SETSIZE; ++core) {
    if (CPU_ISSET(core, &cores) && rank-- != 0) CPU_CLR(core, &cores);
  }
  checked(::sched_setaffinity(0, sizeof cores, &cores), "sched_setaffinity");
}

/// Both sides do the same work, and side 0 starts it.
class Side {
 public:
  Side(const Setting& setting, int side) : leads_(side == 0), links_(open_links(setting, side)) {
    std::mt19937_64 random(3);
    for (Note& note : notes_) std::ranges::generate(note, std::ref(random));
    for (const Decoded& step : random_steps(7, true)) steps_.emplace_back(step).packed.pack(step);
    pin_to_core(side);
  }

  [[nodiscard]] bool has(std::size_t link) const { return links_.at(link) != nullptr; }

  /// The seconds for each message.
  double run(Order order) {
    Link& link = *links_.at(order.link);
    // Both sides are awake after this.
    bounce(link, notes_, 20);
    if (order.work == Work::notes) return bounce(link, notes_, 200);
    if (order.work == Work::steps) return bounce(link, steps_, 100);
    return flood(link, 1000);
  }

 private:
  template <class T>
  double bounce(Link& link, const std::vector<T>& messages, int trips) const {
    std::size_t index = 0;
    const auto next = [&]() -> const T& {
      index = index + 1 == messages.size() ? 0 : index + 1;
      return messages[index];
    };
    const auto trip = [&] {
      if (leads_) link.send(next());
      check(link.receive(next()), "a message");
      if (!leads_) link.send(next());
    };
    return seconds_for_each(trips, trip) / 2;
  }

  double flood(Link& link, std::size_t count) const {
    const auto start = Clock::now();
    for (std::size_t index = 0; index < count; ++index) {
      const FullStep& step = steps_[index % steps_.size()];
      if (leads_) link.send(step);
      if (!leads_) check(link.receive(step), "a step");
    }
    if (leads_) check(link.receive(notes_[0]), "a message");
    if (!leads_) link.send(notes_[0]);
    return seconds_since(start) / static_cast<double>(count);
  }

  bool leads_;
  std::array<std::unique_ptr<Link>, link_names.size()> links_;
  std::vector<Note> notes_{61};
  std::vector<FullStep> steps_;
};

void follow(const Setting& setting, const Partner& leader) {
  Side side(setting, 1);
  for (auto order = leader.hear<Order>(); order.work != Work::leave; order = leader.hear<Order>()) {
    side.run(order);
  }
}

Contenders contenders_of(Side& side, const Partner& follower) {
  const std::map<std::string, Work> works{
      {"notes ", Work::notes}, {"steps ", Work::steps}, {"flood ", Work::flood}};
  Contenders all;
  for (std::size_t link = 0; link < link_names.size(); ++link) {
    const std::string name(link_names.at(link));
    all["has " + name] = [&side, link] { return side.has(link) ? 1 : 0; };
    for (const auto& [prefix, work] : works) {
      all[prefix + name] = [&side, &follower, order = Order{work, link}] {
        follower.tell(order);
        return side.run(order);
      };
    }
  }
  all.erase("flood limit");
  return all;
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 3) {
    std::cerr << "usage: tensorbus_bench_messages DIRECTORY roudi|no-roudi\n";
    return 2;
  }
  const Setting setting{argv[1], argv[2] == std::string_view("roudi")};
  Partner follower([&](const Partner& leader) { follow(setting, leader); });
  Side side(setting, 0);
  answer(contenders_of(side, follower));
  follower.tell(Order{Work::leave, 0});
  follower.wait();
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
