#include <sys/ipc.h>
#include <sys/stat.h>

#include <charconv>
#include <tensorbus/token_queue.hpp>

#include "base/error.hpp"
#include "base/settings.hpp"
#include "compat/queue_message.hpp"
#include "tensor/copy.hpp"

namespace tensorbus::fastdeploy {
namespace {

/// As ipcs shows it.
std::string show_key(std::int32_t key) { return text("{:#010x}", static_cast<std::uint32_t>(key)); }

std::int32_t choose_id(std::optional<std::int32_t> given, const char* variable) {
  if (given) return *given;
  const std::string value = setting(variable).value_or("1");
  std::int32_t id = 0;
  const char* last = value.data() + value.size();
  const auto [end, error] = std::from_chars(value.data(), last, id);
  if (error != std::errc{} || end != last) {
    fail<InvalidArgument>("{} is {}; it must be a 32-bit whole number", variable, quote(value));
  }
  return id;
}

/// Its sign is the stop flag, and FastDeploy's reader takes 2 to mean that no message came.
std::int32_t choose_message_id(std::optional<std::int32_t> given) {
  const std::int32_t id = choose_id(given, "INFERENCE_MSG_ID");
  if (id > 0 && id != 2) return id;
  fail<InvalidArgument>("{} is {}; it must be above zero, and not 2",
                        given ? "message_id" : "INFERENCE_MSG_ID", id);
}

Tensor on_host(const Tensor& tensor, const std::optional<Stream>& stream) {
  if (!tensor.device().is_host()) return tensor.copy_to(Device(), stream);
  if (tensor.memory_kind() == MemoryKind::pinned) wait_until_written({{"", tensor}}, stream);
  return tensor;
}

system_v::Words encode_on_host(QueueFormat format, std::int32_t message_id, Tensor tokens,
                               std::optional<Tensor> counts, const QueueSendOptions& options) {
  StepOptions step{.states = options.states, .stop = options.stop};
  for (Tensor* tensor : {&tokens, counts ? &*counts : nullptr,
                         step.states ? &*step.states : nullptr, std::get_if<Tensor>(&step.stop)}) {
    if (tensor != nullptr) *tensor = on_host(*tensor, options.stream);
  }
  const StepSource source(tokens, counts, step, limits_of(format));
  return encode_step(format, message_id, source.columns());
}

}  // namespace

std::int32_t queue_key(const std::filesystem::path& path, const KeyOptions& options) {
  return in_context("queue_key", path.native(), [&]() -> std::int32_t {
    const std::int32_t id = choose_id(options.id, "INFERENCE_MSG_QUEUE_ID");
    struct stat status{};
    if (::stat(path.c_str(), &status) != 0) fail_system("cannot reach it");
    if (options.scheme == KeyScheme::ftok) return ::ftok(path.c_str(), id);
    return static_cast<std::int32_t>((status.st_dev & 0xfU) << 28U |
                                     (status.st_ino & 0xffU) << 20U |
                                     (static_cast<std::uint32_t>(id) & 0xf'ffffU));
  });
}

bool remove_queue(std::int32_t key) {
  return in_context("remove_queue", show_key(key), [&] { return system_v::remove_queue(key); });
}

QueueWriter::QueueWriter(std::int32_t key, const QueueWriterOptions& options)
    : key_(key), format_(options.format), message_id_(choose_message_id(options.message_id)) {
  if (!options.enabled) return;
  in_context("open queue", show_key(key), [&] {
    queue_ = system_v::open_queue(key);
    discarded_ = system_v::drain(queue_);
  });
  if (discarded_ > 0) log(text("discarded {} old messages of queue {}", discarded_, show_key(key)));
}

void QueueWriter::send(const Tensor& tokens, const std::optional<Tensor>& counts,
                       const QueueSendOptions& options) const {
  if (!enabled()) return;
  in_context("send to queue", show_key(key_), [&] {
    system_v::send(queue_, encode_on_host(format_, message_id_, tokens, counts, options),
                   options.timeout);
  });
}

void QueueWriter::reschedule(std::span<const SlotState> states, Duration timeout) const {
  if (!enabled()) return;
  in_context("send to queue", show_key(key_),
             [&] { system_v::send(queue_, encode_states(format_, message_id_, states), timeout); });
}

QueueReader::QueueReader(std::int32_t key, QueueFormat format)
    : key_(key),
      format_(format),
      queue_(in_context("open queue", show_key(key), [&] { return system_v::open_queue(key); })) {}

QueueStep QueueReader::receive(Duration timeout) const {
  return in_context("receive from queue", show_key(key_),
                    [&] { return decode_step(format_, system_v::receive(queue_, timeout)); });
}

}  // namespace tensorbus::fastdeploy
