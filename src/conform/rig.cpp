#include "conform/rig.hpp"

#include <algorithm>
#include <cstring>
#include <future>
#include <latch>
#include <random>

#include "base/limits.hpp"

namespace tensorbus::conformance {

void expect_bytes(std::span<const std::byte> seen, std::span<const std::byte> expected,
                  std::string_view what) {
  expect(seen.size() == expected.size(), "{}: {} bytes, not {}", what, seen.size(),
         expected.size());
  if (std::memcmp(seen.data(), expected.data(), seen.size()) == 0) return;
  // Queued work may still be writing it.
  const Bytes still(seen.begin(), seen.end());
  const auto [ours, theirs] = std::ranges::mismatch(still, expected);
  expect(ours != still.end(), "{}: the bytes arrived late", what);
  fail<Error>("{}: byte {} of {} is {:#04x}, not {:#04x}", what, ours - still.begin(), still.size(),
              std::to_integer<int>(*ours), std::to_integer<int>(*theirs));
}

Words random_words(std::size_t count, std::uint64_t seed) {
  Words words(count);
  std::ranges::generate(words, std::mt19937_64(seed));
  return words;
}

Bytes random_bytes(std::size_t count, std::uint64_t seed) {
  const Words words = random_words(count / 8 + 1, seed);
  const auto bytes = std::as_bytes(std::span(words)).first(count);
  return {bytes.begin(), bytes.end()};
}

std::byte* Rig::allocate(std::size_t bytes) {
  void* address = nullptr;
  call(&tb_plugin::allocate, bytes, &address);
  expect(address != nullptr, "allocate succeeded with a null address");
  call_later(&tb_plugin::deallocate, address);
  return static_cast<std::byte*>(address);
}

std::span<std::byte> Rig::host(const Bytes& contents) {
  auto* const memory = new Bytes(contents);
  releases_.emplace_back([memory] { delete memory; });
  return *memory;
}

std::span<std::byte> Rig::pinned(const Bytes& contents) {
  void* address = nullptr;
  call(&tb_plugin::allocate_pinned, contents.size(), &address);
  call_later(&tb_plugin::deallocate_pinned, address);
  std::memcpy(address, contents.data(), contents.size());
  return {static_cast<std::byte*>(address), contents.size()};
}

void* Rig::stream() {
  void* stream = nullptr;
  call(&tb_plugin::create_stream, &stream);
  call_later(&tb_plugin::destroy_stream, stream);
  return stream;
}

void* Rig::event() {
  void* event = nullptr;
  call(&tb_plugin::create_event, &event);
  call_later(&tb_plugin::destroy_event, event);
  return event;
}

void Rig::write(std::byte* address, const Bytes& contents) {
  call(&tb_plugin::copy, address, contents.data(), contents.size(), TB_HOST_TO_DEVICE, nullptr);
  call(&tb_plugin::synchronize_stream, nullptr);
}

Bytes Rig::read(const std::byte* address, std::size_t bytes) {
  Bytes contents(bytes);
  call(&tb_plugin::copy, contents.data(), address, bytes, TB_DEVICE_TO_HOST, nullptr);
  call(&tb_plugin::synchronize_stream, nullptr);
  return contents;
}

Words Rig::read_words(const std::byte* address, std::size_t count) {
  Words words(count);
  std::memcpy(words.data(), read(address, count * 8).data(), count * 8);
  return words;
}

std::byte* Rig::upload(const Bytes& contents) {
  std::byte* address = allocate(contents.size());
  write(address, contents);
  return address;
}

std::byte* Rig::upload(const Words& contents) {
  const auto bytes = std::as_bytes(std::span(contents));
  return upload(Bytes(bytes.begin(), bytes.end()));
}

void Rig::keep_busy(void* stream) {
  constexpr std::uint64_t bytes = 16 * mebibyte;
  if (ballast_ == nullptr) ballast_ = allocate(bytes);
  for (std::uint8_t round = 0; round < 8; ++round) {
    call(&tb_plugin::fill, ballast_, round, bytes, stream);
  }
}

std::string Rig::finish() {
  call(&tb_plugin::synchronize_device);
  for (; !releases_.empty(); releases_.pop_back()) releases_.back()();
  return note_;
}

void on_threads(Rig& rig, int count, const std::function<void(Rig&, int)>& body) {
  std::latch start(count);
  std::vector<std::future<void>> threads;
  threads.reserve(static_cast<std::size_t>(count));
  for (int number = 0; number < count; ++number) {
    threads.push_back(std::async(std::launch::async, [&, number] {
      start.arrive_and_wait();
      Rig own(rig.session());
      body(own, number);
      own.finish();
    }));
  }
  for (std::future<void>& thread : threads) thread.get();
}

}  // namespace tensorbus::conformance
