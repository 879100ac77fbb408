// Short texts that people type, and layouts.
#include <algorithm>

#include "cli/notation.hpp"
#include "fuzz.hpp"
#include "net/address.hpp"

namespace tensorbus::fuzz {
namespace {

Strings dtype_seeds() {
  return {float32.name(), int8.name(), float8_e4m3fn.name(), float4_e2m1fn_x2.name(),
          "int4_x2_padded"};
}

void run_dtype(std::string_view input) {
  const DType dtype = DType::parse(input);
  must("a dtype's name is read",
       [&] { check(DType::parse(dtype.name()) == dtype, "it is the same"); });
}

Strings device_seeds() { return {Device().name(), "cpu:0", "sim", Device("sim:1").name()}; }

void run_device(std::string_view input) {
  const Device device(input);
  must("a device's name is read",
       [&] { check(Device(device.name()) == device, "it is the same"); });
}

Strings address_seeds() {
  return {net::Address{"node", 7000}.show(), net::Address{"::1", 65535}.show(), "10.0.0.1:0"};
}

// Nothing is looked up.
void run_address(std::string_view input) {
  const net::Address address = net::Address::parse(input);
  must("a shown address is read", [&] {
    check(encode(net::Address::parse(address.show())) == encode(address), "it is the same");
  });
}

Strings text_seeds() { return {"plain", "\"q\" \\ \n\x1b[0m", "é 漢 🙂 \xc2\x9b"}; }

void run_text(std::string_view input) {
  const std::string quoted = quote(input);
  const auto is_control = [](unsigned char byte) { return byte < 0x20 || byte == 0x7f; };
  check(is_utf8(quoted) && std::ranges::none_of(quoted, is_control), "quoted text is plain");
  if (!is_utf8(input)) fail<InvalidArgument>("it is not UTF-8");
}

std::int64_t volume_of(const Shape& shape) {
  if (std::ranges::count(shape, 0) > 0) return 0;
  std::int64_t count = 1;
  for (const std::int64_t length : shape) count *= length;
  return count;
}

void check_share(const Layout& layout, const Shape& shape, int rank) {
  const Shape local = layout.local_shape(shape, rank).value();
  if (!is_small(shape, uint8)) return;
  std::int64_t held = 0;
  for (const Box& box : layout.boxes(shape, rank)) {
    held += volume_of(box.shape);
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      check(box.start[axis] >= 0 && box.start[axis] + box.shape[axis] <= shape[axis],
            "a box lies within the shape");
    }
  }
  check(held == volume_of(local), "a rank's boxes fill its local tensor");
  std::int64_t gathered = 0;
  for (const Piece& piece : plan(shape, layout, Layout::whole(), 0).pieces) {
    gathered += volume_of(piece.shape);
  }
  check(gathered == volume_of(shape), "a plan gathers each element once");
}

void use_layout(const Layout& layout, const Shape& shape) {
  if (layout.mesh().ranks().size() > 4096) return;
  must("an encoded layout is read", [&] {
    const Layout again = Layout::decode(layout.encode());
    check(again == layout && again.describe() == layout.describe(), "it is the same");
  });
  attempt([&] { check_share(layout, shape, layout.mesh().ranks().front()); });
  attempt([&] { check_share(layout, shape, layout.mesh().ranks().back()); });
}

Strings layout_seeds() {
  Strings seeds;
  for (const Layout& layout : sample_layouts()) {
    seeds.push_back(join({layout.encode(), encode(sample_shape)}));
  }
  return seeds;
}

void run_layout(std::string_view input) {
  const Strings parts = split(input, 2);
  use_layout(Layout::decode(parts[0]), decode<Shape>(parts[1]));
}

/// Checking the blocks once took memory for each of 2^39 chunks, and for each of 2^24 boxes.
Strings notation_hard_cases() {
  return {
      join({"2:Shard(0,split_factor=549755813888,block=2)", "2199023255552"}),
      join({"2x2:Shard(0,split_factor=4096,block=2),Shard(1,split_factor=4096)", "16384x16384"})};
}

Strings notation_seeds() {
  return {join({"2x2+4:Shard(0, split='balanced', order=1),Replicate()", "8x4"}),
          join({"[[4,5],[6,7]]:Partial('max'),Shard(-1,sizes=[1,3])", "(8, 4)"}),
          join({"2:Shard(0,sections=[(4,2),(2,1),2])", "[8]"}),
          join({"2:Shard(1,split_factor=2,block=2)", "3x8"}),
          join({"{0: [([0,0], [2,4])], 3: [([2,0], [6,4])]}:0", "8x4"})};
}

void run_notation(std::string_view input) {
  const Strings parts = split(input, 2);
  use_layout(cli::parse_layout(parts[0]), cli::parse_shape(parts[1]));
}

[[maybe_unused]] const bool added = add_targets({
    {"address", {address_seeds, run_address, 2000}},
    {"device", {device_seeds, run_device, 2000}},
    {"dtype", {dtype_seeds, run_dtype, 2000}},
    {"layout", {layout_seeds, run_layout, 4000}},
    {"notation", {notation_seeds, run_notation, 2000, notation_hard_cases}},
    {"text", {text_seeds, run_text, 2000}},
});

}  // namespace
}  // namespace tensorbus::fuzz
