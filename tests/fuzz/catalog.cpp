// A keeper's life: requests with real ledgers, among deaths of publishers and of the keeper.
#include <sys/mman.h>

#include "keeper/requests.hpp"
#include "os/file.hpp"
#include "peers.hpp"

namespace tensorbus::fuzz {
namespace {

using namespace keeper;

// Kinds that are never requests stand for events.
constexpr Kind publisher_dies = Kind::retired;
constexpr Kind keeper_dies = Kind::yielded;
constexpr Kind grace_ends = Kind::welcome;
constexpr Kind ledger_is_damaged = Kind::committed;

struct Publisher {
  Publisher() { page().stand_in(true); }
  [[nodiscard]] sync::LivenessPage& page() const {
    return *static_cast<sync::LivenessPage*>(mapping.address());
  }

  os::SharedDescriptor file = memory_file({}, sizeof(sync::LivenessPage));
  os::Mapping mapping{file->get(), sizeof(sync::LivenessPage), PROT_READ | PROT_WRITE};
};

class Life {
 public:
  Life() {
    std::filesystem::remove(journal_);
    restart();
  }

  /// The frame's last byte chooses its ledger and its publisher. False if it is refused.
  bool take(Frame frame) {
    const std::size_t choice =
        frame.body.empty() ? 0 : static_cast<std::uint8_t>(frame.body.back());
    std::optional<Ledger>& ledger = ledgers_[choice % ledgers_.size()];
    if (!ledger) ledger = Ledger::create();
    const Publisher& publisher = publishers_[choice % publishers_.size()];
    frame.descriptors = {ledger->descriptor(), publisher.file};
    const bool is_accepted = attempt([&] { act(frame, publisher); });
    check_versions();
    return is_accepted;
  }

 private:
  void restart() {
    must("a keeper starts on the last one's journal",
         [this] { catalog_.emplace(journal_, [](const Entry&) {}); });
  }

  void act(const Frame& frame, const Publisher& publisher) {
    switch (frame.kind) {
      case publisher_dies: return publisher.page().stand_in(false);
      case keeper_dies: return restart();
      case grace_ends: return catalog_->end_grace();
      case ledger_is_damaged: return os::write_at(frame.descriptors[0]->get(), 0, frame.body);
      case Kind::closing: return catalog_->end_orphans();
      case Kind::stop: return catalog_->end_all();
      case Kind::restore:
        return static_cast<void>(catalog_->restore(frame.as<Restore>().entry, frame.descriptors));
      default: break;
    }
    const std::optional<Frame> reply = answer(*catalog_, {.session = 1}, Request(frame));
    if (reply) reply->expect(reply->kind);
  }

  void check_versions() {
    for (const auto& [name, version] : catalog_->versions()) {
      const History* last = catalog_->history(name);
      check(last != nullptr && last->version == version.number, "the journal has each version");
      std::uint64_t& newest = newest_[name];
      check(version.number >= std::max<std::uint64_t>(newest, 1), "a name's versions only rise");
      newest = version.number;
      int place = 0;
      for (const Part& part : version.parts) {
        const Portion& portion = part.entry.portion;
        check(portion.part == place++ && portion.parts == std::ssize(version.parts) &&
                  portion.step == version.first().entry.portion.step &&
                  portion.run == version.first().entry.portion.run,
              "a version is all the parts of one step");
      }
    }
  }

  std::filesystem::path journal_ = scratch("catalog") / "journal";
  std::array<std::optional<Ledger>, 8> ledgers_;
  std::array<Publisher, 2> publishers_;
  std::optional<Catalog> catalog_;
  std::map<std::string, std::uint64_t> newest_;
};

template <class Message>
Frame offer(std::uint8_t ledger, const Portion& portion = {}, Type type = Type::snapshot) {
  const std::uint64_t id = ledger + 1U;
  Frame frame = Frame::of(Message{{.name = "w",
                                   .type = type,
                                   .id = id,
                                   .publisher = 1U + ledger % 2U,
                                   .portion = portion,
                                   .sequence = id}});
  frame.body += static_cast<char>(ledger);
  return frame;
}

Strings seeds() {
  const Frame open = Frame::of(Open{.name = "w", .newer_than = 0, .wait_microseconds = 9});
  const Frame list = Frame::of(List{});
  const Frame remove = Frame::of(Remove{.name = "w", .id = 99});
  const Portion first{0, 2, 1};
  const Portion second{1, 2, 1};
  return {
      script_of({offer<Commit>(0), offer<Commit>(1), Frame::of(Open{.name = "w", .peek = true}),
                 Frame::of(Remove{.name = "w", .after_readers = 1, .only = 2}), remove}),
      script_of({offer<Commit>(0, first),
                 offer<Commit>(1, second),
                 {keeper_dies},
                 offer<Restore>(1, second),
                 offer<Restore>(0, first),
                 open,
                 list}),
      script_of({offer<Commit>(0, first),
                 offer<Commit>(2, {0, 2, 2}),
                 offer<Commit>(3, {1, 2, 2}),
                 offer<Commit>(4, {0, 2, 3, "r"}),
                 Frame::of(Withdraw{"w"}),
                 {publisher_dies},
                 Frame::of(Closing{}),
                 list}),
      script_of({offer<Commit>(0, {}, Type::channel),
                 {keeper_dies},
                 open,
                 {grace_ends},
                 offer<Restore>(0, {}, Type::channel),
                 {ledger_is_damaged, encode(std::array<std::uint64_t, 4>{1, 1, 1, 0})},
                 list,
                 Frame::of(Stop{})}),
  };
}

/// Parts that came back were once joined by their number alone.
Strings hard_cases() {
  Strings inputs;
  for (const Portion& stranger : {Portion{2, 3, 1}, Portion{1, 2, 2}}) {
    inputs.push_back(script_of({offer<Commit>(0, {0, 2, 1}),
                                offer<Commit>(1, {1, 2, 1}),
                                {keeper_dies},
                                offer<Restore>(1, stranger),
                                offer<Restore>(0, {0, 2, 1})}));
  }
  return inputs;
}

void run(std::string_view input) {
  Life life;
  bool is_accepted = true;
  for (Frame& frame : frames_of(input)) is_accepted &= life.take(std::move(frame));
  if (!is_accepted) fail<InvalidArgument>("a request was refused");
}

[[maybe_unused]] const bool added =
    add_targets({{"keeper_requests", {seeds, run, 500, hard_cases}}});

}  // namespace
}  // namespace tensorbus::fuzz
