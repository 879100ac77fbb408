#include <fcntl.h>
#include <unistd.h>

#include <map>
#include <tensorbus/fastdeploy.hpp>

#include "base/codec.hpp"
#include "compat/export_record.hpp"
#include "device/registry.hpp"
#include "memory/exported.hpp"
#include "os/byte_lock.hpp"
#include "os/file.hpp"
#include "tensor/copy.hpp"

namespace tensorbus::fastdeploy {
namespace {

namespace fs = std::filesystem;

constexpr std::int64_t record_bytes = 72;
/// FastDeploy's own records are executable, so the mode tells ours apart.
constexpr mode_t record_mode = 0600;

/// A record that this process wrote. The lock on its file shows others that the writer lives.
struct Written {
  Tensor tensor;
  Exported memory;
  os::Descriptor file;
};

/// Guarded by the process lock.
auto& written_records() {
  static auto* const records = new std::map<fs::path, Written>;
  return *records;
}

void forget(const fs::path& path) {
  // The node goes after the lock, as it may run the user's deleter.
  const auto node = [&] {
    const os::ProcessLock lock;
    return written_records().extract(path);
  }();
}

/// Where shm_open keeps the name. Writing it as a file lets it appear whole.
fs::path path_of(std::string_view name) {
  name.remove_prefix(std::min(name.find_first_not_of('/'), name.size()));
  if (name.empty() || name == "." || name == ".." || name.size() > 255 ||
      name.find_first_of(std::string_view("/\0", 2)) != std::string_view::npos) {
    fail<InvalidArgument>("a shared-memory name has 1 to 255 bytes, and no slash but at its start");
  }
  return fs::path("/dev/shm") / name;
}

os::Descriptor open_record(const fs::path& path) {
  os::Descriptor file = os::open_file(path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK);
  const struct stat status = os::status_of(file.get());
  if (status.st_uid != ::geteuid())
    fail<PermissionDenied>("the record belongs to user {}", status.st_uid);
  if (status.st_size != record_bytes) {
    fail<Corrupt>("it has {} bytes, and a record has {}", status.st_size, record_bytes);
  }
  return file;
}

void remove_if_abandoned(const fs::path& path) try {
  const os::Descriptor file = open_record(path);
  const bool ours = (os::status_of(file.get()).st_mode & 0777U) == record_mode;
  if (ours && !os::any_byte_locked(file.get())) ::unlink(path.c_str());
} catch (const Error&) {
  return;  // it is absent, or another's, which creating it will report
}

os::Descriptor write_record(const fs::path& path, const IpcHandle& handle) {
  os::Descriptor file = os::open_file(path.parent_path(), O_TMPFILE | O_RDWR);
  os::write_at(file.get(), 0, encode(ExportRecord{0, handle}));
  static_cast<void>(os::try_lock_byte(file.get(), 0, os::LockMode::exclusive));
  remove_if_abandoned(path);
  if (::linkat(AT_FDCWD, os::path_of(file.get()).c_str(), AT_FDCWD, path.c_str(),
               AT_SYMLINK_FOLLOW) == 0) {
    return file;
  }
  if (errno != EEXIST) fail_system("cannot create the record");
  fail<AlreadyExists>("the name is in use; if its writer has gone, remove it with unset_data_ipc");
}

}  // namespace

IpcHandle read_handle(const fs::path& path) {
  const auto record =
      decode<ExportRecord>(os::read_text_at(open_record(path).get(), 0, record_bytes));
  if (record.handle == IpcHandle{}) fail<Corrupt>("its writer has not yet filled the record in");
  return record.handle;
}

void set_data_ipc(const Tensor& tensor, std::string_view name,
                  const std::optional<Stream>& stream) {
  in_context("set_data_ipc", name, [&] {
    const fs::path path = path_of(name);
    const View& view = View::of(tensor);
    if (tensor.device().is_host() || tensor.size() == 0 || !tensor.is_contiguous()) {
      fail<InvalidArgument>(
          "the record can describe only a contiguous GPU tensor that is not empty");
    }
    Exported memory(*view.storage->backend, view.data);
    const std::optional<IpcHandle> handle = memory.share().handle;
    if (!handle)
      fail<Unsupported>("the record can describe only memory from cudaMalloc; use Bus.publish");
    if (view.data != memory.base()) {
      fail<Unsupported>(
          "the tensor starts {} bytes into its allocation, and the record holds no "
          "offset; give it an allocation of its own, or use Bus.publish",
          view.data - memory.base());
    }
    wait_until_written({{"", tensor}}, stream);
    Written written{tensor, std::move(memory), write_record(path, *handle)};
    forget(path);
    const os::ProcessLock lock;
    written_records().emplace(path, std::move(written));
  });
}

Tensor share_external_data(std::string_view name, const Shape& shape, DType dtype, Device device) {
  return in_context("share_external_data", name, [&] {
    Geometry geometry = Geometry::contiguous(shape, dtype);
    geometry.check();
    if (device.is_host())
      fail<InvalidArgument>("a record names GPU memory, so the device cannot be cpu");
    const IpcHandle handle = read_handle(path_of(name));
    Backend& backend = Backend::of(device);
    const auto segment = Segment::open({&backend, geometry.nbytes(), {}, handle}, TB_ACCESS_WRITE);
    const Residence found = residence_of(segment->address());
    if (found.base != nullptr &&
        geometry.nbytes() > found.base + found.bytes - segment->address()) {
      fail<InvalidArgument>("{} {} takes {} bytes, and the allocation has {}", dtype.name(),
                            show_list(shape), geometry.nbytes(), found.bytes);
    }
    return View{Storage::mapped(backend, true, segment), segment->address(), std::move(geometry)}
        .tensor();
  });
}

void unset_data_ipc(std::string_view name) {
  in_context("unset_data_ipc", name, [&] {
    const fs::path path = path_of(name);
    const int code = ::unlink(path.c_str()) == 0 ? 0 : errno;
    forget(path);
    if (code != 0) fail_system("cannot remove the record", code);
  });
}

}  // namespace tensorbus::fastdeploy
