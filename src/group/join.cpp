#include "group/join.hpp"

#include <algorithm>
#include <atomic>

#include "group/launcher.hpp"
#include "group/meeting.hpp"
#include "os/file.hpp"

namespace tensorbus {
namespace {

/// The start of a UniqueId. The rest is zeros, which a later format may use.
struct Token {
  std::array<char, 4> magic{'t', 'b', 'i', 'd'};
  std::uint32_t format = 1;
  std::array<std::uint64_t, 2> random{};

  static auto fields(auto& self) { return std::tie(self.magic, self.format, self.random); }
};

}  // namespace

UniqueId unique_id() {
  UniqueId id;
  std::ranges::copy(encode(Token{.random = {os::random_id(), os::random_id()}}), id.bytes.begin());
  return id;
}

std::string group::name_of(const UniqueId& id) {
  const auto token =
      decode<Token>({reinterpret_cast<const char*>(id.bytes.data()), id.bytes.size()});
  if (token.magic != Token{}.magic) {
    fail<InvalidArgument>("join: these bytes are not a unique id; pass what unique_id returned");
  }
  if (token.format != Token{}.format) {
    fail<Unsupported>("join: the id's format is {} and this build reads {}; upgrade tensorbus",
                      token.format, Token{}.format);
  }
  return text("id-{:016x}{:016x}", token.random[0], token.random[1]);
}

Group group::join(const std::filesystem::path& directory, std::string_view name, int rank, int size,
                  Duration timeout) {
  return in_context("join", name, [&] {
    check_name(name);
    if (size < 1 || size > limits::group_ranks) {
      fail<InvalidArgument>("its size is {}, and must be from 1 to {}", size, limits::group_ranks);
    }
    if (rank < 0 || rank >= size) {
      fail<InvalidArgument>("rank {} is out of range: the ranks are 0 to {}", rank, size - 1);
    }
    const Deadline deadline = Deadline::after(timeout);
    const keeper::Directory bus(keeper::resolve_directory(directory),
                                keeper::Directory::IfAbsent::create);
    return meet(bus, {.name = std::string(name), .rank = rank, .size = size}, deadline);
  });
}

Group init(const InitOptions& options) {
  static std::atomic<int> joined{0};
  const group::Launch launch = group::find_launch();
  const std::string name = joined == 0 ? launch.job : text("{}#{}", launch.job, joined + 1);
  Group world = group::join(options.directory, name, launch.rank, launch.size, options.timeout);
  Team::of(world).world().set_blame_file(launch.blame_file);
  ++joined;
  return world;
}

}  // namespace tensorbus
