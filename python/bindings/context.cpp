// One-sided operations, and the waits for them.
#include <nanobind/stl/variant.h>

#include <utility>
#include <variant>

#include "operands.hpp"

namespace nb = nanobind;
using namespace nb::literals;

namespace tensorbus::python {
namespace {

using namespace std::string_view_literals;
using Any = nb::handle;

/// In the order of their enumerations.
constexpr std::array atomic_ops{"exchange"sv,    "add"sv,        "min"sv,        "max"sv,
                                "bitwise_and"sv, "bitwise_or"sv, "bitwise_xor"sv};
constexpr std::array comparisons{"=="sv, "!="sv, "<"sv, "<="sv, ">"sv, ">="sv};

/// An element of whichever type the tensor has.
using Number =
    std::variant<std::int32_t, std::uint32_t, std::int64_t, std::uint64_t, float, double>;

Number number_for(const Tensor& tensor, Any value, const char* what) {
  const DType dtype = tensor.dtype();
  if (dtype == int32) return Operands::number<std::int32_t>(value, what);
  if (dtype == uint32) return Operands::number<std::uint32_t>(value, what);
  if (dtype == int64) return Operands::number<std::int64_t>(value, what);
  if (dtype == uint64) return Operands::number<std::uint64_t>(value, what);
  if (dtype == float32) return Operands::number<float>(value, what);
  if (dtype == float64) return Operands::number<double>(value, what);
  throw InvalidArgument("atomics and signals are integers or floats of 32 or 64 bits, not " +
                        dtype.name());
}

struct NamedContext {
  NamedContext(Context held, std::string group_name)
      : context(std::move(held)), name(std::move(group_name)) {}
  NamedContext(NamedContext&&) = default;
  /// The last handle leaves the group, which waits for device work that other threads may hold up.
  ~NamedContext() {
    const WithoutGil released;
    const Context last = std::move(context);
  }

  template <class Prepare>
  auto run(const char* operation, Any stream, Prepare prepare) const {
    return Errand{operation, name, stream}.run(prepare);
  }

  Context context;
  std::string name;
};

void put(const NamedContext& self, Any dst, Any src, Any rank, bool blocking, Any stream) {
  self.run("put", stream, [&](Operands& in) {
    return [&, to = in.write(dst), from = in.read(src), peer = Operands::rank(rank)] {
      self.context.put(to, from, peer, in.on_stream(TransferOptions{blocking}));
    };
  });
}

void get(const NamedContext& self, Any dst, Any src, Any rank, bool blocking, Any stream) {
  self.run("get", stream, [&](Operands& in) {
    return [&, to = in.write(dst), from = in.read(src), peer = Operands::rank(rank)] {
      self.context.get(to, from, peer, in.on_stream(TransferOptions{blocking}));
    };
  });
}

void put_signal(const NamedContext& self, Any dst, Any src, Any signal, Any value, Any rank,
                std::pair<bool, bool> add_and_blocking, Any stream) {
  self.run("put_signal", stream, [&](Operands& in) {
    Tensor word = in.write(signal, "signal");
    const auto bits =
        word.dtype() == uint64
            ? static_cast<std::int64_t>(Operands::number<std::uint64_t>(value, "value"))
            : Operands::number<std::int64_t>(value, "value");
    return [&, to = in.write(dst), from = in.read(src), word = std::move(word), bits,
            peer = Operands::rank(rank)] {
      const auto [add, blocking] = add_and_blocking;
      self.context.put_signal(to, from, word, bits, peer,
                              in.on_stream(SignalOptions{add, blocking}));
    };
  });
}

Number atomic(const NamedContext& self, Any target, Any op, Any value, Any rank, Any stream) {
  return self.run("atomic", stream, [&](Operands& in) {
    const Tensor word = in.write(target, "target");
    return [&, word, how = AtomicOp{Operands::choice(op, "op", atomic_ops)},
            operand = number_for(word, value, "value"), peer = Operands::rank(rank)] {
      return std::visit(
          [&]<class T>(T typed) {
            return Number(self.context.atomic<T>(word, how, typed, peer, in.on_stream()));
          },
          operand);
    };
  });
}

Number atomic_load(const NamedContext& self, Any target, Any rank, Any stream) {
  return self.run("atomic_load", stream, [&](Operands& in) {
    const Tensor word = in.read(target, "target");
    return [&, word, zero = number_for(word, nb::int_(0), "0"), peer = Operands::rank(rank)] {
      return std::visit(
          [&]<class T>(T) {
            return Number(self.context.atomic_load<T>(word, peer, in.on_stream()));
          },
          zero);
    };
  });
}

Number compare_exchange(const NamedContext& self, Any target, Any expected, Any desired, Any rank,
                        Any stream) {
  return self.run("compare_exchange", stream, [&](Operands& in) {
    const Tensor word = in.write(target, "target");
    return [&, word, before = number_for(word, expected, "expected"),
            after = number_for(word, desired, "desired"), peer = Operands::rank(rank)] {
      return std::visit(
          [&]<class T>(T typed) {
            return Number(self.context.compare_exchange<T>(word, typed, std::get<T>(after), peer,
                                                           in.on_stream()));
          },
          before);
    };
  });
}

/// Returns what look(signals, compare, value, options) does, with a value of the signals' type.
template <class Look>
auto watch(const char* operation, Look look) {
  return [=](const Group& self, Any signals, Any compare, Any value, Any source, Any timeout,
             Any stream) {
    return Errand{operation, self.name(), stream}.run([&](Operands& in) {
      const Tensor words = in.read(signals, "signal");
      WaitOptions options{.timeout = read_timeout(timeout)};
      if (!source.is_none()) options.source = Operands::rank(source, "source");
      return [&, words, options, how = Compare{Operands::choice(compare, "compare", comparisons)},
              operand = number_for(words, value, "value")] {
        return std::visit(
            [&](auto typed) { return look(self, words, how, typed, in.on_stream(options)); },
            operand);
      };
    });
  };
}

template <class Look>
void bind_watch(nb::class_<Group>& group, const char* name, Look look) {
  group.def(name, watch(name, look), "signals"_a.none(), "compare"_a.none(), "value"_a.none(),
            "source"_a.none(), "timeout"_a.none(), "stream"_a.none());
}

void bind_signals(nb::class_<Group>& group) {
  bind_watch(group, "wait_until",
             []<class T>(const Group& self, const Tensor& signals, Compare compare, T value,
                         const WaitOptions& options) {
               self.wait_until<T>(signals, compare, value, options);
             });
  bind_watch(group, "wait_any",
             []<class T>(const Group& self, const Tensor& signals, Compare compare, T value,
                         const WaitOptions& options) {
               return self.wait_any<T>(signals, compare, value, options);
             });
  bind_watch(group, "test",
             []<class T>(const Group& self, const Tensor& signals, Compare compare, T value,
                         const WaitOptions& options) {
               return self.test<T>(signals, compare, value, {options.stream});
             });
}

}  // namespace

void bind_contexts(nb::module_& module, nb::class_<Group>& group) {
  nb::class_<NamedContext>(module, "Context")
      .def_ro("name", &NamedContext::name)
      .def("put", &put, "dst"_a.none(), "src"_a.none(), "rank"_a.none(), "blocking"_a,
           "stream"_a.none())
      .def("get", &get, "dst"_a.none(), "src"_a.none(), "rank"_a.none(), "blocking"_a,
           "stream"_a.none())
      .def("put_signal", &put_signal, "dst"_a.none(), "src"_a.none(), "signal"_a.none(),
           "value"_a.none(), "rank"_a.none(), "add_and_blocking"_a, "stream"_a.none())
      .def("atomic", &atomic, "target"_a.none(), "op"_a.none(), "value"_a.none(), "rank"_a.none(),
           "stream"_a.none())
      .def("atomic_load", &atomic_load, "target"_a.none(), "rank"_a.none(), "stream"_a.none())
      .def("compare_exchange", &compare_exchange, "target"_a.none(), "expected"_a.none(),
           "desired"_a.none(), "rank"_a.none(), "stream"_a.none())
      .def(
          "fence", [](const NamedContext& self) { self.context.fence(); }, Blocking())
      .def("quiet", [](const NamedContext& self) { self.context.quiet(); }, Blocking());
  group.def("default_context", [](const Group& self) {
    return NamedContext{static_cast<const Context&>(self), self.name()};
  });
  group.def("context", [](const Group& self) { return NamedContext{self.context(), self.name()}; });
  bind_signals(group);
}

}  // namespace tensorbus::python
