// Checkpoints, the module cache, and FastDeploy's record and messages.
#include <algorithm>
#include <cstring>

#include "compat/export_record.hpp"
#include "compat/queue_message.hpp"
#include "device/module_cache.hpp"
#include "formats/checkpoint.hpp"
#include "os/file.hpp"
#include "peers.hpp"

namespace tensorbus::fuzz {
namespace {

namespace fs = std::filesystem;
using namespace fastdeploy;
using formats::StoredTensor;

std::string safetensors_of(const Tensors& tensors) {
  formats::Header header{.metadata = {{"format", "pt"}}};
  std::size_t bytes = 0;
  for (const auto& [name, tensor] : tensors) {
    header.tensors.push_back({name,
                              tensor.dtype(),
                              {tensor.shape().begin(), tensor.shape().end()},
                              0,
                              static_cast<std::int64_t>(tensor.nbytes())});
    bytes += static_cast<std::size_t>(tensor.nbytes());
  }
  return formats::lay_out(header) + std::string(bytes, 'x');
}

Strings safetensors_seeds() {
  const std::string file = safetensors_of(sample_tensors());
  const auto length = decode<std::uint64_t>(file);
  return {file, join({file.substr(8, length), file.substr(8 + length)})};
}

/// An input of two parts is the JSON and the data, and gets the right length.
void run_safetensors(std::string_view input) {
  const Strings parts = split(input);
  const std::string file =
      parts.size() == 1 ? parts[0] : encode(std::uint64_t{parts[0].size()}) + parts[0] + parts[1];
  const formats::Header header = formats::read_header(memory_file(file, 0)->get());
  auto end = 8 + decode<std::int64_t>(file);
  for (const StoredTensor& tensor : header.tensors) {
    must("a tensor's size fits", [&] {
      check(tensor.offset == end &&
                tensor.bytes == Geometry::contiguous(tensor.shape, tensor.dtype).nbytes(),
            "a tensor follows the last, and has the bytes of its shape");
    });
    end += tensor.bytes;
  }
  check(end == std::ssize(file), "the tensors end with the file");
}

Strings checkpoint_seeds() {
  const Tensor tensor = sample_tensors().at("n");
  const std::string first = safetensors_of({{"a", tensor}});
  const std::string second = safetensors_of({{"b", tensor}});
  const std::string index = R"({"metadata":{"total_size":16},"weight_map":{"a":"1","b":"./2"}})";
  std::string wide = "\xff\xfe";
  for (const char letter : index) wide.append({letter, '\0'});
  return {join({"model.safetensors", first}),
          join({"m-1-of-2.safetensors", first, "m-2-of-2.safetensors", second}),
          join({"m.safetensors.index.json", index, "1", first, "2", second}),
          join({"m.safetensors.index.json", wide, "1", first, "2", second})};
}

/// The parts are each file's name and then its contents.
void run_checkpoint(std::string_view input) {
  fs::remove_all(scratch("checkpoint"));
  const fs::path folder = scratch("checkpoint");
  Strings parts = split(input);
  for (std::size_t at = 0; at + 1 < parts.size(); at += 2) {
    std::erase(parts[at], '/');
    write_file(folder / parts[at], parts[at + 1]);
  }
  for (const formats::Shard& shard : formats::open_checkpoint(folder).shards) {
    check(fs::canonical(shard.path).parent_path() == fs::canonical(folder),
          "a shard is in the folder");
    for (const StoredTensor& tensor : shard.tensors) {
      check(tensor.offset + tensor.bytes <= os::size_of(shard.file.get()),
            "a tensor is in its file");
    }
  }
}

const fs::path& cached_module() {
  static const fs::path path = [] {
    CacheEntry("key").write({"image", "log"});
    return fs::directory_iterator(scratch("cache"))->path();
  }();
  return path;
}

Strings module_cache_seeds() {
  const std::string file = read_file(cached_module());
  return {file, join({"", file.substr(8)})};
}

/// An input of two parts gets the right fingerprint for its second.
void run_module_cache(std::string_view input) {
  const Strings parts = split(input);
  const std::string file = parts.size() == 1 ? parts[0] : encode(fingerprint(parts[1])) + parts[1];
  write_file(cached_module(), file);
  std::optional<Compiled> compiled;
  must("the cache throws nothing", [&] { compiled = CacheEntry("key").read(); });
  if (!compiled) fail<NotFound>("it is a miss");
  check(decode<std::uint64_t>(file) == fingerprint(file.substr(8)) &&
            file.find(encode(*compiled)) != std::string::npos,
        "a hit is what the file holds");
}

Strings export_record_seeds() { return {encode(ExportRecord{.handle = {1, 2, 3}})}; }

// The handle is never opened: it could name another process's memory.
void run_export_record(std::string_view input) {
  static const fs::path path = scratch("records") / "record";
  write_file(path, input);
  const IpcHandle handle = read_handle(path);
  check(input.substr(8) == encode(handle), "the handle is the end of the record");
}

Strings queue_message_seeds() {
  std::array<std::int32_t, 3> tokens{5, 6, 7};
  const Tensor column = from_blob(tokens.data(), {3, 1}, int32);
  const std::array states{SlotState::evicted, SlotState::running};
  Strings seeds;
  for (const auto format : {QueueFormat::speculative, QueueFormat::plain, QueueFormat::plain_256}) {
    const StepSource source(column, {}, {}, limits_of(format));
    for (const auto& words :
         {encode_step(format, 1, source.columns()), encode_states(format, 1, states)}) {
      seeds.push_back(encode(format) + encode(words).substr(4));
    }
  }
  return seeds;
}

/// Its first byte is the reader's format.
void run_queue_message(std::string_view input) {
  const auto format = decode<QueueFormat>(input);
  system_v::Words words((input.size() - 1) / 4);
  input.copy(reinterpret_cast<char*>(words.data()), 4 * words.size(), 1);
  const QueueStep step = decode_step(format, words);
  check(std::ssize(step.tokens) <= limits_of(format).batch &&
            step.states.size() == step.tokens.size() && step.message_id > 0,
        "a step is within its format's limits");
  for (const auto& tokens : step.tokens) check(tokens.size() <= 6, "a slot has 6 tokens at most");
}

[[maybe_unused]] const bool added = add_targets({
    {"checkpoint", {checkpoint_seeds, run_checkpoint, 400}},
    {"export_record", {export_record_seeds, run_export_record, 300}},
    {"module_cache", {module_cache_seeds, run_module_cache, 500}},
    {"queue_message", {queue_message_seeds, run_queue_message, 2000}},
    {"safetensors", {safetensors_seeds, run_safetensors, 2500}},
});

}  // namespace
}  // namespace tensorbus::fuzz
