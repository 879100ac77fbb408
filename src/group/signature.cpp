#include "group/signature.hpp"

#include "base/text.hpp"

namespace tensorbus::group {

std::string_view to_string(Operation operation) noexcept {
  using enum Operation;
  switch (operation) {
    case decline: return "decline";
    case barrier: return "barrier";
    case broadcast: return "broadcast";
    case all_reduce: return "all_reduce";
    case reduce: return "reduce";
    case reduce_scatter: return "reduce_scatter";
    case all_gather:
    case uneven_all_gather: return "all_gather";
    case all_to_all:
    case uneven_all_to_all: return "all_to_all";
    case send: return "send";
    case empty: return "empty";
    case free: return "free";
    case register_buffer: return "register_buffer";
    case unregister_buffer: return "unregister_buffer";
    case split: return "split";
    case split_strided: return "split_strided";
    case split_2d: return "split_2d";
    case kernel_handle: return "kernel_handle";
    case reshard: return "reshard";
  }
  return "an unknown operation";
}

const char* Signature::describe_place() const noexcept {
  const auto venue = static_cast<Venue>(root >> venue_shift);
  if (venue == Venue::host) return "";
  return venue == Venue::device ? " on a device" : " on a device, capturing a graph";
}

std::string Signature::describe_elements() const {
  const DType dtype{static_cast<DType::Code>(code & ~padded_bit), bits, lanes,
                    (code & padded_bit) != 0};
  const bool uneven =
      operation == Operation::uneven_all_gather || operation == Operation::uneven_all_to_all;
  return uneven ? text("uneven blocks of {}", dtype.name()) : text("{} {}", count, dtype.name());
}

std::string Signature::describe() const {
  using enum Operation;
  std::string words(to_string(operation));
  if (operation == all_reduce || operation == reduce || operation == reduce_scatter) {
    words += text(" ({})", tensorbus::to_string(static_cast<ReduceOp>(op)));
  }
  if (lanes != 0) words += " of " + describe_elements();
  if (operation == broadcast || operation == reduce)
    words += text(" with root {}", root % (1U << venue_shift));
  return words + describe_place();
}

}  // namespace tensorbus::group
