#include "keeper/journal.hpp"

#include <fcntl.h>

#include <algorithm>
#include <vector>

#include "base/codec.hpp"
#include "keeper/replace.hpp"
#include "os/file.hpp"

namespace tensorbus::keeper {
namespace {

constexpr std::uint64_t magic = 0x4c4e524a53554254;  // "TBUSJRNL"
constexpr std::uint32_t format = 1;
/// No count gets this far, so one that has is damaged, and the next must not wrap round.
constexpr std::uint64_t beyond_counting = std::uint64_t{1} << 63U;
constexpr std::size_t remembered_ended_names = 10'000;

struct Preamble {
  std::uint64_t magic = 0;
  std::uint32_t format = 0;
  std::uint64_t floor = 0;

  static auto fields(auto& self) { return std::tie(self.magic, self.format, self.floor); }
};

struct Change {
  std::string name;
  History history;

  static auto fields(auto& self) { return std::tie(self.name, self.history); }
};

struct Checked {
  std::string change;
  std::uint64_t fingerprint = 0;

  static auto fields(auto& self) { return std::tie(self.change, self.fingerprint); }
};

std::string encode_record(const std::string& name, const History& history) {
  const std::string change = encode(Change{name, history});
  return encode(Checked{change, fingerprint(change)});
}

std::optional<Change> next_record(Decoder& decoder) try {
  const auto checked = decoder.next<Checked>();
  if (checked.fingerprint != fingerprint(checked.change)) return std::nullopt;
  auto change = decode<Change>(checked.change);
  const History& history = change.history;
  if (history.version == 0 || history.version >= beyond_counting) return std::nullopt;
  return change;
} catch (const Corrupt&) {
  return std::nullopt;
}

}  // namespace

Journal::Journal(std::filesystem::path path) : path_(std::move(path)) {
  read();
  rewrite();
}

void Journal::read() {
  const os::Descriptor file = os::open_file(path_, O_RDONLY | O_CREAT | O_NONBLOCK);
  const std::string bytes = os::read_text_at(file.get(), 0, os::size_of(file.get()));
  if (bytes.empty()) return;
  Decoder decoder(bytes);
  if (!bytes.starts_with(encode(magic))) {
    fail<Corrupt>(
        "its file \"journal\" is not a bus's journal; move it away, or use another directory");
  }
  const auto preamble = decoder.next<Preamble>();
  if (preamble.format != format) {
    fail<Unsupported>("its journal's format is {} and this build reads {}; upgrade tensorbus",
                      preamble.format, format);
  }
  if (preamble.floor >= beyond_counting) {
    fail<Corrupt>("its file \"journal\" is damaged; move it away, or use another directory");
  }
  floor_ = preamble.floor;
  while (const auto change = next_record(decoder)) {
    names_[change->name] = change->history;
    sequence_ = std::max(sequence_, change->history.sequence);
  }
}

const History* Journal::find(std::string_view name) const {
  const auto found = names_.find(name);
  return found == names_.end() ? nullptr : &found->second;
}

std::uint64_t Journal::next_version(std::string_view name) const {
  const History* history = find(name);
  return (history != nullptr ? history->version : floor_) + 1;
}

void Journal::record(const std::string& name, History history) {
  if (records_left_ == 0) rewrite();
  history.sequence = ++sequence_;
  const std::string bytes = encode_record(name, history);
  try {
    os::write_at(file_.get(), end_, bytes);
  } catch (const Error& error) {
    fail_as(error.kind(), text("the bus's journal: {}", error.what()));
  }
  end_ += std::ssize(bytes);
  --records_left_;
  names_[name] = history;
}

void Journal::forget_oldest() {
  std::vector<Names::iterator> ended;
  for (auto name = names_.begin(); name != names_.end(); ++name) {
    if (name->second.fate != Fate::current) ended.push_back(name);
  }
  std::ranges::sort(ended, std::greater(), [](auto name) { return name->second.sequence; });
  for (; ended.size() > remembered_ended_names; ended.pop_back()) {
    floor_ = std::max(floor_, ended.back()->second.version);
    names_.erase(ended.back());
  }
}

void Journal::rewrite() {
  forget_oldest();
  std::string bytes = encode(Preamble{magic, format, floor_});
  for (const auto& [name, history] : names_) bytes += encode_record(name, history);
  file_ = replace_file(path_, bytes);
  end_ = std::ssize(bytes);
  records_left_ = names_.size() + 1000;
}

}  // namespace tensorbus::keeper
