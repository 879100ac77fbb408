#include "snapshot/loan.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "memory/exported.hpp"
#include "os/reaper.hpp"
#include "snapshot/arrangement.hpp"

namespace tensorbus {
namespace {

struct Lent {
  Tensors tensors;
  std::vector<Exported> memory;
};

void check_lendable(const View& view, const Terms& terms, const std::optional<Device>& device) {
  if (device && *device != view.storage->backend->device()) {
    fail<InvalidArgument>("it is on {}, and copy=False cannot move it to {}",
                          view.storage->backend->name(), device->name());
  }
  if (const Device own = view.storage->backend->device();
      !own.supports(Capability::sharing) && !own.supports(Capability::exporting)) {
    fail<Unsupported>("{} has no memory that processes can share; publish it with copy=True",
                      own.name());
  }
  if (terms.writable && !view.storage->writable) {
    fail<PermissionDenied>(
        "it is read-only, so it cannot be published as writable with copy=False");
  }
}

/// Finds or exports the memory around a tensor. Tensors come in address order.
const Exported& export_around(const NamedView& tensor, std::vector<Exported>& memory,
                              bool persist) {
  const bool known = !memory.empty() && memory.back().share().backend == tensor.backend() &&
                     tensor.begin < memory.back().end();
  if (!known) memory.emplace_back(*tensor.backend(), tensor.begin);
  memory.back().extend_to(tensor.end);
  if (persist && memory.back().share().handle) {
    fail<Unsupported>(
        "its memory, such as cudaMalloc's, dies with this process and cannot persist; "
        "publish a copy, or allocate it with tensorbus.empty or tensorbus.torch.memory_pool");
  }
  return memory.back();
}

/// An empty tensor has no memory, but still has a device.
void add_empty(const NamedView& tensor, Contents& contents) {
  auto share = std::ranges::find(contents.shares, tensor.backend(), &Share::backend);
  if (share == contents.shares.end()) share = contents.shares.insert(share, {tensor.backend()});
  contents.tensors.push_back({*tensor.name,
                              static_cast<std::uint32_t>(share - contents.shares.begin()), 0,
                              tensor.view->geometry, tensor.view->layout});
}

Contents describe(Lent& lent, const Terms& terms, const std::optional<Device>& device) {
  Contents contents{.live = true};
  const std::vector<NamedView> views = in_address_order(lent.tensors);
  const std::byte* counted = nullptr;  // within the last segment
  for (const NamedView& tensor : views) {
    in_context("tensor", *tensor.name, [&] {
      check_lendable(*tensor.view, terms, device);
      if (tensor.begin == tensor.end) return;
      const std::size_t segments = lent.memory.size();
      const Exported& memory = export_around(tensor, lent.memory, terms.persist);
      if (lent.memory.size() > segments || counted < tensor.begin) counted = tensor.begin;
      contents.nbytes += std::max<std::int64_t>(tensor.end - counted, 0);
      counted = std::max<const std::byte*>(counted, tensor.end);
      contents.tensors.push_back({*tensor.name, static_cast<std::uint32_t>(lent.memory.size() - 1),
                                  tensor.view->data - memory.base(), tensor.view->geometry,
                                  tensor.view->layout});
    });
  }
  for (const Exported& memory : lent.memory) contents.shares.push_back(memory.share());
  for (const NamedView& tensor : views) {
    if (tensor.begin == tensor.end) add_empty(tensor, contents);
  }
  for (const Share& share : contents.shares) {
    const std::size_t index = contents.bases.size();
    contents.bases.push_back(
        {share.backend, index < lent.memory.size() ? lent.memory[index].base() : nullptr});
  }
  return contents;
}

}  // namespace

std::uint64_t publish_in_place(Publisher& publisher, const Terms& terms, const Tensors& tensors,
                               const std::optional<Device>& device) {
  auto lent = std::make_shared<Lent>(Lent{tensors, {}});
  Contents contents = describe(*lent, terms, device);
  const auto ledger = keeper::Ledger::create();
  publisher.note_loan(terms.name, ledger);
  contents.attachment =
      std::shared_ptr<const void>(nullptr, [ledger, lent = std::move(lent)](const void*) mutable {
        os::release_when([ledger] { return !ledger.pinned(); }, std::move(lent));
      });
  return publisher.commit(terms, ledger, std::move(contents));
}

}  // namespace tensorbus
