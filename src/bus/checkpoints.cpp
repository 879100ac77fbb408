// Loading a checkpoint onto a bus, and saving a snapshot as one.
#include <unistd.h>

#include "base/error.hpp"
#include "bus/state.hpp"
#include "device/registry.hpp"
#include "formats/checkpoint.hpp"
#include "formats/safetensors_header.hpp"
#include "memory/copy_engine.hpp"
#include "os/file.hpp"
#include "snapshot/opened.hpp"
#include "snapshot/staged.hpp"
#include "tensor/copy.hpp"

namespace tensorbus {
namespace {

namespace fs = std::filesystem;

/// Enough to tell that a file has been written to.
auto stamps_of(const formats::Checkpoint& checkpoint) {
  std::vector<std::tuple<off_t, time_t, long>> stamps;
  for (const formats::Shard& shard : checkpoint.shards) {
    const struct stat status = os::status_of(shard.file.get());
    stamps.emplace_back(status.st_size, status.st_mtim.tv_sec, status.st_mtim.tv_nsec);
  }
  return stamps;
}

/// The file that saving to a path replaces, which is never a device or a pipe.
fs::path file_to_save(fs::path path) {
  if (path.empty() || path.native().find('\0') != std::string::npos) {
    fail<InvalidArgument>("{} cannot be the path of a file", quote_path(path));
  }
  std::error_code reported_later;
  if (!path.has_filename()) fs::create_directories(path, reported_later);
  if (!path.has_filename() || fs::is_directory(path, reported_later)) path /= "model.safetensors";
  if (const auto status = fs::status(path, reported_later);
      fs::exists(status) && !fs::is_regular_file(status)) {
    fail<InvalidArgument>("{} is not a regular file", quote_path(path));
  }
  return path;
}

}  // namespace

std::uint64_t Bus::load(std::string_view name, const fs::path& path,
                        const LoadOptions& options) const {
  return in_context("load", name, [&] {
    Terms terms = Terms::of(name, options);
    formats::Checkpoint checkpoint = formats::open_checkpoint(path);
    const auto stamps = stamps_of(checkpoint);
    terms.metadata.merge(checkpoint.metadata);
    Backend& backend = Backend::of(options.device);
    Arrangement arrangement;
    std::vector<FileRange> ranges;
    for (const formats::Shard& shard : checkpoint.shards) {
      for (const formats::StoredTensor& tensor : shard.tensors) {
        check_tensor_name(tensor.name);
        arrangement.add(tensor.name, tensor.shape, tensor.dtype, backend);
        ranges.push_back({shard.file.get(), tensor.offset, tensor.bytes, {}});
      }
    }
    check_tensor_count(ranges.size());
    detail::Staged staged(state_->session(), std::move(terms), std::move(arrangement),
                          detail::Staged::Reuse::no);
    for (std::size_t index = 0; index < ranges.size(); ++index) {
      const Place& base = staged.bases()[0];
      ranges[index].destination = {base.backend,
                                   base.address + staged.arrangement().records()[index].offset};
    }
    read_files(ranges, options.progress);
    if (stamps != stamps_of(checkpoint)) {
      fail<Corrupt>("{} changed while it was being read; load it once it is whole",
                    quote_path(path));
    }
    return staged.commit();
  });
}

void Snapshot::save(const fs::path& path, const Progress& progress) const {
  in_context("save", name(), [&] {
    formats::Header header{metadata(), {}};
    for (const auto& [tensor_name, tensor] : opened_->sources) {
      header.tensors.push_back(
          {tensor_name, tensor.dtype(), View::of(tensor).geometry.shape, 0, tensor.nbytes()});
    }
    const std::string leading = formats::lay_out(header);
    std::vector<Transfer> transfers;
    for (const formats::StoredTensor& stored : header.tensors) {
      const View& view = View::of(opened_->source(stored.name));
      const Geometry packed = Geometry::contiguous(view.geometry.shape, view.geometry.dtype);
      transfers.push_back(
          Transfer::between({&host_backend()}, packed, view.place(), view.geometry));
    }
    wait_until_written(opened_->sources, std::nullopt);
    os::AtomicFile file(file_to_save(path), 0666);
    os::write_at(file.get(), 0, leading);
    write_file(file.get(), std::ssize(leading), transfers, progress);
    if (::fsync(file.get()) != 0) fail_system("cannot write");
    file.commit();
  });
}

}  // namespace tensorbus
