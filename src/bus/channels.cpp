#include "bus/state.hpp"
#include "channel/naming.hpp"
#include "channel/token_sender.hpp"

namespace tensorbus {
namespace {

std::shared_ptr<Sender> start(detail::BusState& state, std::string_view name,
                              const WriterOptions& options, bool has_steps) {
  auto sender = create_channel(state.session()->client(), std::string(name), options, has_steps);
  state.close_later(sender);
  return sender;
}

std::shared_ptr<Receiver> attach(detail::BusState& state, std::string_view name,
                                 const ReaderOptions& options, bool has_steps) {
  return in_context(has_steps ? "token_reader" : "reader", name, [&] {
    return attach_to_channel(state.session()->client(), std::string(name), options, has_steps);
  });
}

}  // namespace

Writer Bus::writer(std::string_view name, const WriterOptions& options) const {
  return in_context("writer", name, [&] { return Writer(start(*state_, name, options, false)); });
}

Reader Bus::reader(std::string_view name, const ReaderOptions& options) const {
  return Reader(attach(*state_, name, options, false));
}

TokenWriter Bus::token_writer(std::string_view name, const TokenWriterOptions& options) const {
  return in_context("token_writer", name, [&] {
    TokenSender::check(options);
    if (!options.enabled) return TokenWriter(nullptr);
    auto sender = start(*state_, name, {options.capacity, options.readers, options.on_full}, true);
    return TokenWriter(os::make_unforked<TokenSender>(std::move(sender), options));
  });
}

TokenReader Bus::token_reader(std::string_view name, const ReaderOptions& options) const {
  return TokenReader(attach(*state_, name, options, true));
}

}  // namespace tensorbus
