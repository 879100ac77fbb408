#include "conform/session.hpp"

#include "base/codec.hpp"
#include "conform/rig.hpp"

namespace tensorbus::conformance {
namespace {

struct Request {
  /// Both processes are forks of one, so a function's address means the same in each.
  std::uint64_t errand = 0;
  std::string bytes;

  static auto fields(auto& self) { return std::tie(self.errand, self.bytes); }
};

}  // namespace

Session::Session(std::string device, std::filesystem::path folder)
    : device_(std::move(device)),
      folder_(std::move(folder)),
      peer_([this](const Link& link) { serve(link); }) {}

const Module& Session::module(const std::string& source) {
  if (const auto found = modules_.find(source); found != modules_.end()) return found->second;
  return modules_.emplace(source, device().compile(source, {.name = "conform"})).first->second;
}

void Session::ask_peer(Errand errand, const Message& message) {
  std::string failure;
  try {
    const Request request{reinterpret_cast<std::uintptr_t>(errand), message.bytes};
    peer_.link().send({encode(request), message.descriptor});
    failure = decode<std::string>(peer_.link().receive()->bytes);
  } catch (const PeerDied&) {
    fail<Error>("the second process {}", peer_.finish(Deadline::never()));
  }
  expect(failure.empty(), "in a second process, {}", failure);
}

void Session::serve(const Link& link) {
  while (std::optional<Message> message = link.receive()) {
    const auto request = decode<Request>(message->bytes);
    std::string failure;
    try {
      Rig rig(*this);
      reinterpret_cast<Errand>(request.errand)(rig, {request.bytes, message->descriptor});
      rig.finish();
    } catch (...) {
      failure = describe_exception();
    }
    link.send({encode(failure)});
  }
}

std::string describe_exception() try { throw; } catch (const std::exception& error) {
  return std::string(error.what()).substr(0, 4000);
} catch (...) {
  return "an exception left the plugin";
}

}  // namespace tensorbus::conformance
