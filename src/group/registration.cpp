#include "group/registration.hpp"

#include <fcntl.h>

#include <fstream>
#include <sstream>

#include "device/registry.hpp"
#include "os/file.hpp"

namespace tensorbus::group {
namespace {

/// What the kernel says lies at an address.
struct Backing {
  /// The device and the inode. Layered file systems give others here than to fstat.
  std::string file;
  std::int64_t offset = 0;
};

[[noreturn]] void refuse(std::string_view reason) {
  fail<Unsupported>(
      "{}; allocate it with tensorbus.empty, or map a file with MAP_SHARED and pass its descriptor",
      reason);
}

/// Nothing, unless the whole range is a writable, shared mapping of one stretch of one file.
std::optional<Backing> backing_of(const std::byte* address, std::int64_t bytes) {
  const auto first = reinterpret_cast<std::uintptr_t>(address);
  std::uintptr_t reached = first;
  std::optional<Backing> found;
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    std::istringstream fields(line);
    std::uintptr_t begin = 0;
    std::uintptr_t end = 0;
    char dash = 0;
    if (!(fields >> std::hex >> begin >> dash >> end) || end <= reached) continue;
    std::string access;
    std::uint64_t offset = 0;
    std::string device;
    std::string inode;
    fields >> access >> offset >> device >> inode;
    const Backing here{device + " " + inode, static_cast<std::int64_t>(offset + first - begin)};
    if (begin > reached || !access.starts_with("rw") || !access.ends_with('s')) break;
    if (found && (found->file != here.file || found->offset != here.offset)) break;
    found = here;
    reached = end;
    if (reached - first >= static_cast<std::uintptr_t>(bytes)) return found;
  }
  return std::nullopt;
}

Loan lend_mapping(std::byte* begin, std::int64_t bytes, int descriptor) {
  os::Descriptor file(::fcntl(descriptor, F_DUPFD_CLOEXEC, 0),
                      text("cannot use descriptor {}", descriptor));
  const std::optional<Backing> backing = backing_of(begin, bytes);
  if (!backing) refuse("the buffer is not a writable, shared mapping of one file");
  const Window window{os::random_id(), backing->offset, bytes};
  const std::string wrong_file =
      text("the buffer is not a mapping of descriptor {}, or runs past its end", descriptor);
  if (window.offset + bytes > os::size_of(file.get())) fail<InvalidArgument>("{}", wrong_file);
  const Memory again = window.map(file.get());
  const std::optional<Backing> other = backing_of(again.get(), bytes);
  if (!other || other->file != backing->file) fail<InvalidArgument>("{}", wrong_file);
  Loan loan(host_backend(), {again, begin}, window,
            (fingerprint(backing->file) >> 1U) + static_cast<std::uint64_t>(window.offset));
  loan.files = {os::share(std::move(file))};
  return loan;
}

Loan lend_on_device(const Buffer& buffer, bool has_descriptor) {
  if (has_descriptor) fail<InvalidArgument>("a buffer on a device takes no descriptor");
  const std::shared_ptr<Segment> segment = Segment::around(buffer.data);
  if (segment && segment->access() != TB_ACCESS_WRITE)
    fail<PermissionDenied>("the buffer is read-only");
  return Loan::on_device(buffer.backend(), {buffer.view->storage, buffer.data}, buffer.bytes);
}

}  // namespace

Loan lend(const Buffer& buffer, std::optional<int> descriptor) {
  if (!buffer.backend().is_host()) return lend_on_device(buffer, descriptor.has_value());
  std::byte* begin = buffer.data;
  const std::int64_t bytes = buffer.bytes;
  if (descriptor) return lend_mapping(begin, bytes, *descriptor);
  const std::shared_ptr<Segment> segment = Segment::around(begin);
  if (!segment) refuse("other processes cannot map ordinary memory");
  if (segment->access() != TB_ACCESS_WRITE) refuse("the buffer is read-only, or private");
  if (begin + bytes > segment->address() + segment->share().parts.front().bytes) {
    refuse("the buffer runs past the end of its allocation");
  }
  return Loan::of_segment(begin, bytes);
}

}  // namespace tensorbus::group
