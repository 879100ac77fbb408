#include "native/image.hpp"

#include <dlfcn.h>
#include <elf.h>

#include <algorithm>
#include <cstring>
#include <mutex>
#include <span>
#include <string>

namespace tensorbus::plugin::native {
namespace {

constexpr std::uint32_t most_threads = 1024;
constexpr std::size_t shared_bytes = std::size_t{256} << 10U;
constexpr std::size_t stack_bytes = std::size_t{512} << 10U;

/// The stacks and the dynamic shared memory of one running block. Only touched pages take memory,
/// and the next block gets them warm.
class Workspace {
 public:
  Workspace() {
    auto& idle = process_state<Idle>();
    const std::scoped_lock lock(idle.mutex);
    if (idle.spaces.empty()) idle.spaces.push_back(map());
    memory_ = idle.spaces.back();
    idle.spaces.pop_back();
  }
  Workspace(const Workspace&) = delete;
  Workspace& operator=(const Workspace&) = delete;
  ~Workspace() {
    auto& idle = process_state<Idle>();
    const std::scoped_lock lock(idle.mutex);
    idle.spaces.push_back(memory_);
  }

  [[nodiscard]] std::byte* stacks() const noexcept { return memory_; }
  [[nodiscard]] std::byte* shared() const noexcept { return memory_ + bytes - shared_bytes; }

 private:
  static constexpr std::size_t bytes = (most_threads * stack_bytes) + shared_bytes;

  struct Idle {
    std::mutex mutex;
    std::vector<std::byte*> spaces;
  };

  static std::byte* map() {
    void* memory = ::mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                          MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (memory == MAP_FAILED) fail_system("map the stacks of a block");
    ::madvise(memory, bytes, MADV_NOHUGEPAGE);
    return static_cast<std::byte*>(memory);
  }

  std::byte* memory_;
};

template <class Record>
Record record_at(std::string_view image, std::uint64_t table, std::uint64_t index = 0) {
  Record record;
  const std::uint64_t offset = table + (index * sizeof record);
  require(offset <= image.size() && image.size() - offset >= sizeof record,
          "the image does not load: it is cut short");
  std::memcpy(&record, image.data() + offset, sizeof record);
  return record;
}

/// Only the symbol table knows their sizes.
std::vector<Variable> thread_local_variables(std::string_view image) {
  const auto header = record_at<Elf64_Ehdr>(image, 0);
  require(image.starts_with(ELFMAG), "the image does not load: it is no shared object");
  std::vector<Variable> variables;
  for (std::uint64_t section = 0; section < header.e_shnum; ++section) {
    const auto table = record_at<Elf64_Shdr>(image, header.e_shoff, section);
    if (table.sh_type != SHT_SYMTAB) continue;
    const auto names = record_at<Elf64_Shdr>(image, header.e_shoff, table.sh_link);
    for (std::uint64_t index = 0; index < table.sh_size / sizeof(Elf64_Sym); ++index) {
      const auto symbol = record_at<Elf64_Sym>(image, table.sh_offset, index);
      if (ELF64_ST_TYPE(symbol.st_info) != STT_TLS) continue;
      const std::string_view name = image.substr(names.sh_offset + symbol.st_name);
      variables.push_back({std::string(name.substr(0, name.find('\0'))), symbol.st_size});
    }
  }
  return variables;
}

/// The loader takes a path that it has seen for the library that it found there, and descriptors'
/// numbers come round again. An inode's does not while it is mapped, so the path spells it in steps
/// that lead nowhere.
std::string unique_path(const File& file) {
  struct stat status{};
  if (::fstat(file.get(), &status) != 0) fail_system("identify a memory file");
  std::string steps;
  for (auto rest = status.st_ino; rest != 0; rest /= 2) steps += rest % 2 == 0 ? "/." : "//.";
  return steps + file.path();
}

void* open_library(std::string_view image) {
  const File file = File::in_memory("tensorbus-kernels", image);
  if (void* library = ::dlopen(unique_path(file).c_str(), RTLD_NOW | RTLD_LOCAL)) return library;
  // The reason starts with the path, which would only puzzle.
  const std::string reason = ::dlerror();
  const std::size_t colon = reason.starts_with('/') ? reason.find(": ") : std::string::npos;
  throw Failure(TB_INVALID_ARGUMENT, "the image does not load: " +
                                         reason.substr(colon == std::string::npos ? 0 : colon + 2));
}

}  // namespace

void describe_limits(tb_device_properties* properties) {
  properties->max_shared_bytes_per_block = shared_bytes;
  properties->max_threads_per_block = properties->max_threads_per_multiprocessor = most_threads;
  properties->max_blocks_per_multiprocessor = 1;
  std::ranges::copy(std::array{0x7fffffffU, 0xffffU, 0xffffU}, properties->max_grid);
  std::ranges::fill(properties->max_block, most_threads);
}

Image::Image(std::string_view bytes)
    : shared_variables_(thread_local_variables(bytes)), library_(open_library(bytes)) {}

Image::~Image() { ::dlclose(library_); }

const KernelRecord& Image::find(const char* name, tb_kernel_info* info) const {
  const void* symbol = ::dlsym(library_, (std::string("tb_kernel_") + name).c_str());
  if (symbol == nullptr) throw Failure(TB_NOT_FOUND, "the module has no such kernel");
  const auto& record = *static_cast<const KernelRecord*>(symbol);
  info->parameters = &record.first_parameter;
  info->parameter_count = record.parameter_count;
  const std::string body = std::string("tb_body_") + name;
  const std::string mangled = "L" + std::to_string(body.size()) + body;
  info->static_shared_bytes = 0;
  for (const auto& [variable, bytes] : shared_variables_) {
    if (variable.find(mangled) != std::string::npos) info->static_shared_bytes += bytes;
  }
  return record;
}

Launch::Launch(const KernelRecord& kernel, const tb_launch& launch) : kernel_(kernel) {
  const std::span sizes(launch.argument_bytes, launch.argument_count);
  require(std::ranges::equal(std::span(&kernel.first_parameter, kernel.parameter_count), sizes, {},
                             &tb_parameter::bytes),
          "the number or the sizes of the arguments are not those of the kernel's parameters");
  std::ranges::copy(launch.grid, job_.block_count.begin());
  std::ranges::copy(launch.block, job_.block_size.begin());
  const std::uint64_t threads = std::uint64_t{launch.block[0]} * launch.block[1] * launch.block[2];
  require(threads > 0 && threads <= most_threads && launch.shared_bytes <= shared_bytes,
          "the block is beyond the device's limits");
  for (std::size_t index = 0; index < sizes.size(); ++index) {
    arguments_.push_back(values_.emplace_back((sizes[index] / sizeof(Line)) + 1).data());
    std::memcpy(arguments_.back(), launch.arguments[index], sizes[index]);
  }
  job_.arguments = arguments_.data();
  job_.stack_bytes = stack_bytes;
}

std::uint64_t Launch::blocks() const noexcept {
  return std::uint64_t{job_.block_count[0]} * job_.block_count[1] * job_.block_count[2];
}

void Launch::run(std::uint64_t first, std::uint64_t count) const {
  const Workspace workspace;
  BlockJob job = job_;
  job.stacks = workspace.stacks();
  job.shared = workspace.shared();
  for (std::uint64_t block = first; block < first + count; ++block) {
    std::uint64_t rest = block;
    for (std::size_t axis = 0; axis < 3; ++axis) {
      job.block_index.at(axis) = static_cast<std::uint32_t>(rest % job.block_count.at(axis));
      rest /= job.block_count.at(axis);
    }
    if (kernel_.run_block(&job)) continue;
    throw Failure(TB_DEVICE_ERROR, "the threads of block " + std::to_string(block) +
                                       " wait for one another at different barriers or shuffles");
  }
}

}  // namespace tensorbus::plugin::native
