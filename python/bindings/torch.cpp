// The native half of tensorbus.torch. It needs none of PyTorch's headers.

#include <algorithm>
#include <cstddef>
#include <mutex>
#include <tensorbus/error.hpp>
#include <unordered_map>
#include <utility>

#include "bindings.hpp"
#include "capsule.hpp"
#include "interpreter.hpp"

namespace nb = nanobind;

namespace tensorbus::python {
namespace {

using Names = std::vector<std::string>;

/// PyTorch ignores DLPack's read-only flag, and a write to a read-only page kills the process.
Snapshot with_writable_host_tensors(const Snapshot& snapshot, const Names& names) {
  Names read_only;
  for (const std::string& name : names) {
    const Tensor& tensor = snapshot[name];
    if (tensor.device().is_host() && !tensor.writable()) {
      read_only.push_back(name);
    }
  }
  if (read_only.empty()) {
    return snapshot;
  }
  const WithoutGil released;
  return snapshot.with_private(read_only);
}

bool same_view(const Tensor& first, const Tensor& second) {
  return first.size() > 0 && first.data<const void>() == second.data<const void>() &&
         first.device() == second.device() && first.dtype() == second.dtype() &&
         std::ranges::equal(first.shape(), second.shape()) &&
         std::ranges::equal(first.strides(), second.strides());
}

/// Makes one capsule for each distinct view.
class Exporter {
 public:
  nb::object capsule(const std::string& name, const Tensor& tensor) {
    const auto [first, last] = made_.equal_range(tensor.data<const void>());
    for (auto entry = first; entry != last; ++entry) {
      if (same_view(entry->second.first, tensor)) {
        return entry->second.second;
      }
    }
    nb::object capsule = make(name, tensor);
    made_.emplace(tensor.data<const void>(), std::pair(tensor, capsule));
    return capsule;
  }

 private:
  static nb::object make(const std::string& name, const Tensor& tensor) {
    try {
      // PyTorch knows packed fp4 only as pairs.
      const bool is_fp4 = tensor.dtype() == float4_e2m1fn;
      return to_capsule(is_fp4 ? tensor.view(float4_e2m1fn_x2) : tensor, {});
    } catch (const Error& error) {
      throw Error("give \"" + name + "\" to PyTorch: " + error.what(), error.kind());
    }
  }

  std::unordered_multimap<const void*, std::pair<Tensor, nb::object>> made_;
};

/// The blocks that PyTorch's caching allocator has taken.
class PoolBlocks {
 public:
  /// Never destroyed: PyTorch may return a block from a static destructor of its own.
  static PoolBlocks& instance() {
    static auto* const blocks = new PoolBlocks;
    return *blocks;
  }

  void* allocate(std::size_t bytes, int device) {
    Tensor block =
        empty({static_cast<std::int64_t>(bytes)}, uint8, "cuda:" + std::to_string(device));
    void* address = block.data<void>();
    const std::scoped_lock lock(mutex_);
    blocks_.emplace(address, std::move(block));
    return address;
  }

  void release(void* address) {
    // The node outlives the lock, so that the block is released outside it.
    const auto node = [&] {
      const std::scoped_lock lock(mutex_);
      return blocks_.extract(address);
    }();
  }

 private:
  std::mutex mutex_;
  std::unordered_map<void*, Tensor> blocks_;
};

}  // namespace

nb::dict torch_capsules(const Snapshot& snapshot, const Names& names) {
  const Snapshot safe = with_writable_host_tensors(snapshot, names);
  Exporter exporter;
  nb::dict capsules;
  for (const std::string& name : names) {
    capsules[nb::str(name.data(), name.size())] = exporter.capsule(name, safe[name]);
  }
  return capsules;
}

}  // namespace tensorbus::python

/// For torch.cuda.memory.CUDAPluggableAllocator. On null, PyTorch frees its cache and tries again,
/// then raises its own OutOfMemoryError.
extern "C" TB_API void* tensorbus_torch_allocate(std::size_t bytes, int device,
                                                 void* /*stream*/) noexcept {
  try {
    return tensorbus::python::PoolBlocks::instance().allocate(bytes, device);
  } catch (...) {
    return nullptr;
  }
}

extern "C" TB_API void tensorbus_torch_release(void* address, std::size_t /*bytes*/, int /*device*/,
                                               void* /*stream*/) noexcept {
  // At exit the driver may be gone already, and the kernel frees the block in any case.
  if (!tensorbus::python::interpreter_is_exiting()) {
    tensorbus::python::PoolBlocks::instance().release(address);
  }
}
