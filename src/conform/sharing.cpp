#include <algorithm>

#include "base/codec.hpp"
#include "base/limits.hpp"
#include "conform/checks.hpp"
#include "memory/segment.hpp"

namespace tensorbus::conformance {
namespace {

std::size_t shared_size(const Rig& rig) {
  return 2 * static_cast<std::size_t>(rig.backend().granularity());
}

os::SharedDescriptor create(Rig& rig) {
  std::int32_t descriptor = -1;
  rig.call(&tb_plugin::create_shared, shared_size(rig), &descriptor);
  expect(descriptor >= 0, "create_shared succeeded with no descriptor");
  return os::share(os::Descriptor(descriptor, "create_shared"));
}

std::byte* reserve(Rig& rig, std::size_t bytes) {
  void* address = nullptr;
  rig.call(&tb_plugin::reserve, bytes, &address);
  rig.call_later(&tb_plugin::unreserve, address, bytes);
  return static_cast<std::byte*>(address);
}

std::byte* map_at(Rig& rig, std::byte* address, std::size_t bytes,
                  const os::SharedDescriptor& descriptor, tb_access access) {
  rig.call(&tb_plugin::map, address, bytes, descriptor->get(), access);
  rig.call_later(&tb_plugin::unmap, address, bytes);
  return address;
}

std::byte* map(Rig& rig, std::size_t bytes, const os::SharedDescriptor& descriptor,
               tb_access access) {
  return map_at(rig, reserve(rig, bytes), bytes, descriptor, access);
}

void read_and_answer(Rig& rig, const Message& message) {
  const std::size_t bytes = shared_size(rig);
  expect_bytes(rig.read(map(rig, bytes, message.descriptor, TB_ACCESS_READ), bytes),
               random_bytes(bytes, 1), "memory that only a descriptor kept");
  rig.write(map(rig, bytes, message.descriptor, TB_ACCESS_WRITE), random_bytes(bytes, 2));
}

constexpr std::size_t exported_size = 4 * mebibyte;

struct Export {
  std::uint64_t offset = 0;
  std::uint64_t bytes = 0;
  std::string handle;

  static auto fields(auto& self) { return std::tie(self.offset, self.bytes, self.handle); }
};

std::byte* open(Rig& rig, const Export& exported, const os::SharedDescriptor& descriptor) {
  if (descriptor) return map(rig, exported.bytes, descriptor, TB_ACCESS_WRITE);
  tb_ipc_handle handle{};
  std::ranges::copy(exported.handle, handle.bytes);
  void* base = nullptr;
  rig.call(&tb_plugin::open_handle, &handle, &base);
  rig.call_later(&tb_plugin::close_handle, base);
  return static_cast<std::byte*>(base);
}

void open_and_answer(Rig& rig, const Message& message) {
  const auto exported = decode<Export>(message.bytes);
  std::byte* address = open(rig, exported, message.descriptor) + exported.offset;
  expect_bytes(rig.read(address, exported_size), random_bytes(exported_size, 1), "exported memory");
  rig.write(address, random_bytes(exported_size, 2));
}

/// False if there is no path.
bool reach_peer(Rig& rig, Backend& peer) {
  const tb_status status = rig.backend().attempt(&tb_plugin::enable_peer, peer.uuid().data());
  if (status == TB_UNSUPPORTED) return false;
  rig.backend().check(status);
  rig.call(&tb_plugin::enable_peer, peer.uuid().data());
  const auto segment = Segment::allocate(peer, static_cast<std::int64_t>(shared_size(rig)));
  const auto& [descriptor, bytes] = segment->share().parts.front();
  const Bytes contents = random_bytes(static_cast<std::size_t>(bytes), 1);
  rig.write(map(rig, contents.size(), descriptor, TB_ACCESS_WRITE), contents);
  Bytes seen(contents.size());
  peer.call(&tb_plugin::copy, seen.data(), segment->address(), seen.size(), TB_DEVICE_TO_HOST,
            nullptr);
  peer.call(&tb_plugin::synchronize_stream, nullptr);
  expect_bytes(seen, contents, text("what was written to the memory of {}", peer.name()));
  return true;
}

}  // namespace

void check_mappings(Rig& rig) {
  const std::size_t bytes = shared_size(rig);
  std::byte* base = reserve(rig, 3 * bytes);
  {
    const os::SharedDescriptor twice = create(rig);
    map_at(rig, base, bytes, twice, TB_ACCESS_WRITE);
    map_at(rig, base + bytes, bytes, create(rig), TB_ACCESS_WRITE);
    map_at(rig, base + 2 * bytes, bytes, twice, TB_ACCESS_READ);
  }
  const Bytes first = random_bytes(bytes, 1);
  const Bytes second = random_bytes(bytes, 2);
  rig.write(base, first);
  rig.write(base + bytes, second);
  expect_bytes(rig.read(base + 2 * bytes, bytes), first, "a second mapping of the same memory");
  expect_bytes(rig.read(base + bytes, bytes), second, "a mapping of other memory");
}

void check_mappings_across_processes(Rig& rig) {
  const std::size_t bytes = shared_size(rig);
  const os::SharedDescriptor descriptor = create(rig);
  rig.write(map(rig, bytes, descriptor, TB_ACCESS_WRITE), random_bytes(bytes, 1));
  rig.finish();
  rig.session().ask_peer(read_and_answer, {"", descriptor});
  expect_bytes(rig.read(map(rig, bytes, descriptor, TB_ACCESS_READ), bytes), random_bytes(bytes, 2),
               "what the second process wrote");
}

void check_exporting(Rig& rig) {
  std::byte* address = rig.upload(random_bytes(exported_size, 1));
  auto result = sized<tb_export>();
  result.descriptor = -1;
  rig.call(&tb_plugin::export_pointer, address + 4099, &result);
  const auto* base = static_cast<std::byte*>(result.base);
  expect(base <= address && address + exported_size <= base + result.bytes,
         "the exported range does not hold the allocation");
  Message message{encode(Export{static_cast<std::uint64_t>(address - base),
                                result.bytes,
                                {std::begin(result.handle.bytes), std::end(result.handle.bytes)}})};
  if (result.descriptor >= 0) {
    message.descriptor = os::share({static_cast<int>(result.descriptor), "export_pointer"});
  }
  rig.session().ask_peer(open_and_answer, message);
  expect_bytes(rig.read(address, exported_size), random_bytes(exported_size, 2),
               "what the second process wrote");
}

void check_peer_access(Rig& rig) {
  rig.call(&tb_plugin::enable_peer, rig.backend().uuid().data());
  const tb_status status = rig.backend().attempt(&tb_plugin::enable_peer, Uuid{1, 2, 3}.data());
  expect(status == TB_UNSUPPORTED, "enable_peer gave status {} for a UUID of no device", status);
  for (const Device other : devices()) {
    Backend& peer = Backend::of(other);
    if (&peer.table() != &rig.backend().table() || other == rig.device()) continue;
    if (other.supports(Capability::sharing) && reach_peer(rig, peer)) return;
  }
  rig.note("no other device is within reach");
}

}  // namespace tensorbus::conformance
