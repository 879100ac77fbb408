#include "group/join.hpp"

#include <algorithm>
#include <atomic>

#include "base/settings.hpp"
#include "group/far_join.hpp"
#include "group/launcher.hpp"
#include "group/token.hpp"
#include "net/module.hpp"
#include "os/file.hpp"

namespace tensorbus {
namespace {

Group join_at(const std::filesystem::path& directory, const group::Arrival& own, Duration timeout,
              const std::optional<group::Rendezvous>& rendezvous) {
  return in_context("join", own.name, [&] {
    const auto& [format, name, rank, size] = own;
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
    return rendezvous ? meet_across(bus, own, *rendezvous, deadline) : meet(bus, own, {deadline});
  });
}

}  // namespace

group::Token group::read_token(const UniqueId& id) {
  const std::string_view bytes(reinterpret_cast<const char*>(id.bytes.data()), id.bytes.size());
  if (decode<decltype(Token::magic)>(bytes) != Token{}.magic) {
    fail<InvalidArgument>("join: these bytes are not a unique id; pass what unique_id returned");
  }
  if (const auto format = decode<std::uint32_t>(bytes.substr(4)); format != Token{}.format) {
    fail<Unsupported>("join: the id's format is {} and this build reads {}; upgrade tensorbus",
                      format, Token{}.format);
  }
  return decode<Token>(bytes);
}

UniqueId group::make_id(const std::string& address) {
  Token token{.random = {os::random_id(), os::random_id()}};
  std::optional<Registrar> registrar;
  if (!address.empty()) {
    token.secret = net::translating<Error>([] { return net::ucx_module().random(); });
    const net::Address own{net::host_of(address)};
    token.registrar = registrar.emplace(Rendezvous{own, encode(token.secret)}).address();
  }
  UniqueId id;
  const std::string bytes = encode(token);
  if (token.registrar.host == "0.0.0.0" || token.registrar.host == "::" ||
      bytes.size() > id.bytes.size()) {
    fail<InvalidArgument>("other hosts cannot reach this one at {}; name one address",
                          quote(address));
  }
  std::ranges::copy(bytes, id.bytes.begin());
  if (registrar) registrar->detach();
  return id;
}

UniqueId unique_id(const UniqueIdOptions& options) {
  const std::string address =
      options.address.empty() ? setting("TENSORBUS_ADDRESS").value_or("") : options.address;
  return in_context("unique_id for", address, [&] { return group::make_id(address); });
}

Group group::join(const std::filesystem::path& directory, std::string_view name, int rank, int size,
                  Duration timeout) {
  return join_at(directory, {.name = std::string(name), .rank = rank, .size = size}, timeout, {});
}

Group group::join(const std::filesystem::path& directory, const UniqueId& id, int rank, int size,
                  Duration timeout) {
  const Token token = read_token(id);
  std::optional<Rendezvous> rendezvous;
  if (!token.registrar.host.empty()) rendezvous = {token.registrar, encode(token.secret)};
  const std::string name = text("id-{:016x}{:016x}", token.random[0], token.random[1]);
  return join_at(directory, {.name = name, .rank = rank, .size = size}, timeout, rendezvous);
}

Group init(const InitOptions& options) {
  static std::atomic<int> joined{0};
  const group::Launch launch = group::find_launch();
  const std::string name = joined == 0 ? launch.job : text("{}#{}", launch.job, joined + 1);
  std::optional<group::Rendezvous> rendezvous;
  std::optional<group::Registrar> registrar;
  if (!launch.rendezvous.empty()) {
    in_context("join", name, [&] {
      const net::Address address = net::Address::parse(launch.rendezvous);
      rendezvous = {address, net::find_secret(), text("{}#{}", launch.mark, joined.load())};
      if (launch.rank == 0) registrar.emplace(*rendezvous);
    });
  }
  Group world = join_at(options.directory, {.name = name, .rank = launch.rank, .size = launch.size},
                        options.timeout, rendezvous);
  Team::of(world).world().set_blame_file(launch.blame_file);
  ++joined;
  return world;
}

}  // namespace tensorbus
