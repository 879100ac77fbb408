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
#include "snapshot/slabs.hpp"
#include "snapshot/staged.hpp"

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

/// Writes a snapshot's tensors whole, one after another.
class TensorWriter {
 public:
  /// Plans them all, so that a gap is an error before there is a file.
  TensorWriter(const detail::Opened& opened, const formats::Header& header, Progress progress)
      : opened_(&opened), gatherer_(opened.locator()), progress_(std::move(progress)) {
    for (const formats::StoredTensor& stored : header.tensors) {
      const IndexedTensor& tensor = opened.find(stored.name);
      const auto plan = [&] {
        return &gatherer_.plan(tensor, Layout::whole(), 0, &host_backend());
      };
      tensors_.emplace_back(&tensor,
                            tensor.layout ? in_context("tensor", stored.name, plan) : nullptr);
      total_ += stored.bytes;
    }
  }

  void write(int file, std::int64_t start) {
    std::vector<Transfer> plain;
    for (const auto& [tensor, plan] : tensors_) {
      if (plan == nullptr) {
        const View view = opened_->view(*tensor->records.front());
        plain.push_back(Transfer::between({&host_backend()},
                                          Geometry::contiguous(tensor->shape, tensor->dtype),
                                          view.place(), view.geometry));
        continue;
      }
      write_plain(file, start, std::exchange(plain, {}));
      for_each_slab(gatherer_, *tensor, *plan, [&](std::span<const std::byte> slab) {
        os::write_at(file, start + done_, slab);
        done_ += std::ssize(slab);
        report(done_);
      });
    }
    write_plain(file, start, plain);
    if (progress_)
      progress_(static_cast<std::uint64_t>(total_), static_cast<std::uint64_t>(total_));
  }

 private:
  void write_plain(int file, std::int64_t start, const std::vector<Transfer>& transfers) {
    if (transfers.empty()) return;
    write_file(file, start + done_, transfers, [&](std::uint64_t bytes, std::uint64_t) {
      report(done_ + static_cast<std::int64_t>(bytes));
    });
    for (const Transfer& transfer : transfers) done_ += transfer.source_bytes();
  }

  void report(std::int64_t bytes) const {
    if (!progress_ || bytes == total_) return;
    progress_(static_cast<std::uint64_t>(bytes), static_cast<std::uint64_t>(total_));
  }

  const detail::Opened* opened_;
  Gatherer gatherer_;
  Progress progress_;
  /// A plain tensor has no plan.
  std::vector<std::pair<const IndexedTensor*, const CompactPlan*>> tensors_;
  std::int64_t total_ = 0;
  std::int64_t done_ = 0;
};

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
    for (const auto& [tensor_name, tensor] : opened_->tensors()) {
      header.tensors.push_back({tensor_name, tensor.dtype, tensor.shape, 0,
                                Geometry::contiguous(tensor.shape, tensor.dtype).nbytes()});
    }
    const std::string leading = formats::lay_out(header);
    TensorWriter writer(*opened_, header, progress);
    opened_->wait_for_writers();
    os::AtomicFile file(file_to_save(path), 0666);
    os::write_at(file.get(), 0, leading);
    writer.write(file.get(), std::ssize(leading));
    opened_->check_sums(opened_->records());
    if (::fsync(file.get()) != 0) fail_system("cannot write");
    file.commit();
  });
}

}  // namespace tensorbus
