// Joining, collectives and messages. Arguments that come as handles are read here, for speed.
#include <algorithm>
#include <tensorbus/bus.hpp>

#include "operands.hpp"

namespace nb = nanobind;
using namespace nb::literals;

namespace tensorbus::python {
namespace {

using Any = nb::handle;

Errand collective(const char* operation, const Group& group, Any stream) {
  return {operation, group.name(), stream, &group};
}

CallOptions within(Any timeout) { return {.timeout = read_timeout(timeout)}; }

ReduceOptions reduction(Any op, Any timeout) {
  return {parse_reduce_op(Operands::text(op, "op")), read_timeout(timeout)};
}

void barrier(const Group& self, Any timeout, Any stream) {
  collective("barrier", self, stream).run([&](Operands& in) {
    return [&, options = within(timeout)] { self.barrier(in.on_stream(options)); };
  });
}

void unregister_buffer(const Group& self, Any alias, Any timeout, Any stream) {
  collective("unregister_buffer", self, stream).run([&](Operands& in) {
    return [&, options = within(timeout), data = in.read(alias, "alias")] {
      self.unregister_buffer(data, in.on_stream(options));
    };
  });
}

void broadcast(const Group& self, Any tensor, Any root, Any timeout, Any stream) {
  collective("broadcast", self, stream).run([&](Operands& in) {
    const int from = Operands::rank(root, "root");
    return [&, from, options = within(timeout),
            data = from == self.rank() ? in.read(tensor, "tensor") : in.write(tensor, "tensor")] {
      self.broadcast(data, from, in.on_stream(options));
    };
  });
}

/// The destination and the source of a reduction, which are one tensor if there is no `out`.
std::pair<Tensor, Tensor> ends_of(Operands& in, Any tensor, Any out, bool writes) {
  const Any result = out.is_none() ? tensor : out;
  const char* role = out.is_none() ? "tensor" : "destination";
  const Tensor destination = writes ? in.write(result, role) : in.read(result, role);
  return {destination, out.is_none() ? destination : in.read(tensor)};
}

void all_reduce(const Group& self, Any tensor, Any op, Any out, Any timeout, Any stream) {
  collective("all_reduce", self, stream).run([&](Operands& in) {
    return [&, ends = ends_of(in, tensor, out, true), options = reduction(op, timeout)] {
      self.all_reduce(ends.first, ends.second, in.on_stream(options));
    };
  });
}

void reduce(const Group& self, Any tensor, Any root, Any op, Any out, Any timeout, Any stream) {
  collective("reduce", self, stream).run([&](Operands& in) {
    const int to = Operands::rank(root, "root");
    return [&, to, ends = ends_of(in, tensor, out, to == self.rank()),
            options = reduction(op, timeout)] {
      self.reduce(ends.first, ends.second, to, in.on_stream(options));
    };
  });
}

void reduce_scatter(const Group& self, Any dst, Any src, Any op, Any timeout, Any stream) {
  collective("reduce_scatter", self, stream).run([&](Operands& in) {
    return [&, to = in.write(dst), from = in.read(src), options = reduction(op, timeout)] {
      self.reduce_scatter(to, from, in.on_stream(options));
    };
  });
}

void all_gather(const Group& self, Any dst, Any src, Any counts, Any timeout, Any stream) {
  collective("all_gather", self, stream).run([&](Operands& in) {
    const bool even = counts.is_none();
    return [&, even, to = in.write(dst), from = in.read(src), options = within(timeout),
            each = even ? Shape() : Operands::counts(counts, "counts")] {
      even ? self.all_gather(to, from, in.on_stream(options))
           : self.all_gather(to, from, each, in.on_stream(options));
    };
  });
}

void all_to_all(const Group& self, Any dst, Any src, Any receive_counts, Any send_counts,
                Any timeout, Any stream) {
  collective("all_to_all", self, stream).run([&](Operands& in) {
    const bool even = receive_counts.is_none();
    if (even != send_counts.is_none()) {
      throw InvalidArgument("give both receive_counts and send_counts, or neither");
    }
    return [&, even, to = in.write(dst), from = in.read(src), options = within(timeout),
            received = even ? Shape() : Operands::counts(receive_counts, "receive_counts"),
            sent = even ? Shape() : Operands::counts(send_counts, "send_counts")] {
      even ? self.all_to_all(to, from, in.on_stream(options))
           : self.all_to_all(to, from, received, sent, in.on_stream(options));
    };
  });
}

void send(const Group& self, Any src, Any rank, Any timeout, Any stream) {
  Errand{"send", self.name(), stream}.run([&](Operands& in) {
    return [&, from = in.read(src), peer = Operands::rank(rank), options = within(timeout)] {
      self.send(from, peer, in.on_stream(options));
    };
  });
}

void receive(const Group& self, Any dst, Any rank, Any timeout, Any stream) {
  Errand{"receive", self.name(), stream}.run([&](Operands& in) {
    return [&, to = in.write(dst), peer = Operands::rank(rank), options = within(timeout)] {
      self.receive(to, peer, in.on_stream(options));
    };
  });
}

void send_receive(const Group& self, Any src, Any to_rank, Any dst, Any from_rank, Any timeout,
                  Any stream) {
  Errand{"send_receive", self.name(), stream}.run([&](Operands& in) {
    return
        [&, from = in.read(src), receiver = Operands::rank(to_rank, "to_rank"), to = in.write(dst),
         sender = Operands::rank(from_rank, "from_rank"), options = within(timeout)] {
          self.send_receive(from, receiver, to, sender, in.on_stream(options));
        };
  });
}

void bind_transfers(nb::class_<Group>& group) {
  const auto dst = "dst"_a.none();
  const auto src = "src"_a.none();
  const auto tensor = "tensor"_a.none();
  const auto op = "op"_a.none();
  const auto timeout = "timeout"_a.none();
  const auto stream = "stream"_a.none();
  group.def("barrier", &barrier, timeout, stream)
      .def("broadcast", &broadcast, tensor, "root"_a.none(), timeout, stream)
      .def("all_reduce", &all_reduce, tensor, op, "out"_a.none(), timeout, stream)
      .def("reduce", &reduce, tensor, "root"_a.none(), op, "out"_a.none(), timeout, stream)
      .def("reduce_scatter", &reduce_scatter, dst, src, op, timeout, stream)
      .def("all_gather", &all_gather, dst, src, "counts"_a.none(), timeout, stream)
      .def("all_to_all", &all_to_all, dst, src, "receive_counts"_a.none(), "send_counts"_a.none(),
           timeout, stream)
      .def("unregister_buffer", &unregister_buffer, "alias"_a.none(), timeout, stream)
      .def("send", &send, src, "rank"_a.none(), timeout, stream)
      .def("receive", &receive, dst, "rank"_a.none(), timeout, stream)
      .def("send_receive", &send_receive, src, "to_rank"_a.none(), dst, "from_rank"_a.none(),
           timeout, stream);
}

Tensor allocate(const Group& self, const Shape& shape, DType dtype, Device device,
                std::int64_t alignment, const CallOptions& options) {
  return self.empty(shape, dtype, {device, alignment, options.timeout});
}

Tensor register_buffer(const Group& self, const Tensor& buffer, std::optional<int> descriptor,
                       const CallOptions& options) {
  return self.register_buffer(buffer, {descriptor, options.timeout});
}

nb::bytes kernel_handle(const Group& self, Device device, double wait_limit,
                        const CallOptions& options) {
  const gpu::Team team = without_gil(
      [&] { return self.kernel_handle(device, {Duration(wait_limit), options.timeout}); });
  return nb::bytes(&team, sizeof team);
}

nb::bytes bytes_of(const UniqueId& id) { return nb::bytes(id.bytes.data(), id.bytes.size()); }

void bind_memory_and_teams(nb::class_<Group>& group) {
  group
      .def("empty", &allocate, "shape"_a, "dtype"_a, "device"_a, "alignment"_a, "options"_a,
           Blocking())
      .def("free", &Group::free, "tensor"_a, "options"_a, Blocking())
      .def("register_buffer", &register_buffer, "buffer"_a, "descriptor"_a.none(), "options"_a,
           Blocking())
      .def("kernel_handle", &kernel_handle, "device"_a, "wait_limit"_a, "options"_a)
      .def("peer", &Group::peer, "tensor"_a, "rank"_a)
      .def("is_symmetric", &Group::is_symmetric, "tensor"_a)
      .def("is_local", &Group::is_local, "rank"_a)
      .def("unique_id", [](const Group& self) { return bytes_of(self.unique_id()); })
      .def("split_strided", &Group::split_strided, "start"_a, "stride"_a, "size"_a, "options"_a,
           Blocking())
      .def("split_2d", &Group::split_2d, "row_length"_a, "options"_a, Blocking())
      .def("split", &Group::split, "color"_a.none(), "key"_a, "options"_a, Blocking())
      .def("translate", &Group::translate, "rank"_a, "other"_a);
}

UniqueId id_in(const nb::bytes& bytes) {
  UniqueId id;
  if (bytes.size() != id.bytes.size()) {
    throw InvalidArgument("join: a unique id has " + std::to_string(id.bytes.size()) +
                          " bytes, not " + std::to_string(bytes.size()) +
                          "; pass what unique_id returned, or a name as a str");
  }
  std::copy_n(static_cast<const std::uint8_t*>(bytes.data()), bytes.size(), id.bytes.begin());
  return id;
}

Group join(const Bus& bus, Any name, int rank, int size, Any timeout) {
  const auto join_as = [&, options = JoinOptions{read_timeout(timeout)}](const auto& key) {
    return without_gil([&] { return bus.join(key, rank, size, options); });
  };
  return nb::isinstance<nb::bytes>(name) ? join_as(id_in(nb::borrow<nb::bytes>(name)))
                                         : join_as(nb::cast<std::string_view>(name));
}

void bind_joining(nb::module_& module) {
  module.def("join", &join, "bus"_a, "name"_a, "rank"_a, "size"_a, "timeout"_a.none());
  module.def(
      "init",
      [](const std::filesystem::path& directory, const CallOptions& options) {
        return init({directory, options.timeout});
      },
      "directory"_a, "options"_a, Blocking());
  module.def(
      "unique_id",
      [](const std::string& address) {
        return bytes_of(without_gil([&] { return unique_id({address}); }));
      },
      "address"_a);
}

}  // namespace

void bind_groups(nb::module_& module) {
  nb::class_<CallOptions>(module, "CallOptions")
      .def(
          "__init__",
          [](CallOptions* self, Any timeout) { new (self) CallOptions(within(timeout)); },
          "timeout"_a.none());
  nb::class_<Group> group(module, "Group");
  group.def_prop_ro("rank", &Group::rank)
      .def_prop_ro("size", &Group::size)
      .def_prop_ro("name", &Group::name)
      .def("decline", &Group::decline, "reason"_a, Blocking())
      .def("check", &Group::check)
      .def("lost_ranks", &Group::lost_ranks)
      .def("abort", &Group::abort, "status"_a, Blocking())
      .def("close", &Group::close, Blocking());
  bind_transfers(group);
  bind_memory_and_teams(group);
  bind_contexts(module, group);
  bind_joining(module);
}

}  // namespace tensorbus::python
