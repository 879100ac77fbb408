// An engine that decodes on the GPU and sends each step to another process, which checks it.
// cases/tokens_gpu.py drives it.

#include <atomic>
#include <utility>

#include "driver.hpp"
#include "steps.hpp"
#include "system_v.hpp"

namespace {

using namespace std::chrono_literals;

constexpr int steps_in_round = 50;

// The layers keep the GPU busy for longer than the host needs to queue a step. `sample` copies the
// next of the prepared steps, so a replayed graph sends other tokens each time.
constexpr const char* model = R"(
TB_KERNEL(layer, tb_u32* state) {
  tb_u32 value = state[tb_thread_index(0)];
  for (int turn = 0; turn < 2500; ++turn) value = (value ^ (value >> 13)) * 1664525U + 1U;
  state[tb_thread_index(0)] = value;
}

TB_KERNEL(sample, tb_i64* step, const tb_i64* prepared, tb_u32* next, tb_u32 words, tb_u32 steps) {
  const tb_u32 index = *next;
  for (tb_u32 at = tb_thread_index(0); at < words; at += tb_block_size(0)) {
    step[at] = prepared[index * words + at];
  }
  tb_barrier();
  if (tb_thread_index(0) == 0) *next = (index + 1) % steps;
})";

enum class Way : std::uint8_t { unsent, ours, upstream };

struct Order {
  Way way;
  std::size_t first;
};

/// Written by the reader.
struct Receipts {
  std::atomic<Clock::time_point> last_arrival;
  std::atomic<int> checked_steps;
  std::atomic<bool> wrong;
};

/// What both processes have.
struct Link {
  std::string bus;
  std::vector<Decoded> steps;
  SystemV queue{};
  Receipts& receipts = shared_with_children<Receipts>();
};

void read_steps(const Link& link, const Partner& engine) {
  engine.hear<bool>();
  const tb::TokenReader reader = tb::Bus(link.bus).token_reader("steps");
  SystemV::Envelope<UpstreamStep> envelope;
  while (true) {
    auto [way, next] = engine.hear<Order>();
    const auto note = [&](const auto& step) {
      link.receipts.last_arrival = Clock::now();
      if (!matches(step, link.steps[next++ % link.steps.size()])) link.receipts.wrong = true;
      ++link.receipts.checked_steps;
    };
    engine.tell(true);
    for (int index = 0; index < steps_in_round; ++index) {
      if (way == Way::ours) {
        note(reader.receive(10s));
      } else {
        link.queue.receive(envelope, true);
        note(envelope.body);
      }
    }
  }
}

class Engine {
 public:
  Engine(const Link& link, const Partner& reader, tb::Device device)
      : link_(link), reader_(reader), device_(device) {
    tb::fill_bytes(next_on_device_, 0, stream_);
    device_.synchronize();
    reader_.tell(true);
  }

  /// The seconds for each step, when the host runs as far ahead as its way lets it.
  double decode(Way way, bool replayed) {
    auto* const graph = replayed ? graph_for(way) : nullptr;
    begin_round(way);
    const auto start = Clock::now();
    for (int index = 0; index < steps_in_round; ++index) {
      if (replayed) CUDA(cuGraphLaunch, graph, handle());
      if (!replayed) queue_model();
      if (!replayed || way != Way::ours) send(way);
    }
    CUDA(cuStreamSynchronize, handle());
    const double seconds = seconds_since(start) / steps_in_round;
    if (way != Way::unsent) await_reader(steps_in_round);
    return seconds;
  }

  /// The median time from a call on an idle stream to its return, or to the step's arrival.
  double call(Way way, bool to_arrival) {
    begin_round(way);
    std::vector<double> samples;
    for (int index = 0; index < steps_in_round; ++index) {
      queue_sample();
      stream_.synchronize();
      const auto start = Clock::now();
      send(way);
      const auto returned = Clock::now();
      await_reader(index + 1);
      const auto end = to_arrival ? link_.receipts.last_arrival.load() : returned;
      samples.push_back(tb::Duration(end - start).count());
    }
    return median(samples);
  }

 private:
  static constexpr std::int64_t words = sizeof(Decoded) / 8;
  static constexpr std::int64_t token_words = batch * width;

  [[nodiscard]] CUstream handle() const { return static_cast<CUstream>(stream_.handle()); }

  void queue_sample() const {
    sample_.launch(1, 256, {step_, prepared_, next_on_device_, words, link_.steps.size()},
                   {.stream = stream_});
  }

  void queue_model() const {
    for (int layer = 0; layer < 4; ++layer) layer_.launch(1, 32, {state_}, {.stream = stream_});
    queue_sample();
  }

  void send(Way way) {
    if (way == Way::ours) writer_.send(tokens_, counts_, options_);
    if (way == Way::upstream) send_as_upstream();
  }

  // At its best: upstream itself copies to pageable memory, and waits for each copy.
  void send_as_upstream() {
    if (pinned_ == nullptr) CUDA(cuMemHostAlloc, &pinned_, sizeof(Decoded), 0);
    auto& step = *static_cast<Decoded*>(pinned_);
    CUDA(cuMemcpyDtoHAsync, step.tokens.data(), address_of(tokens_), sizeof step.tokens, handle());
    CUDA(cuMemcpyDtoHAsync, step.counts.data(), address_of(*counts_), sizeof step.counts, handle());
    CUDA(cuStreamSynchronize, handle());
    envelope_.body.pack(step);
    link_.queue.send(envelope_, false);
  }

  CUgraphExec graph_for(Way way) {
    CUgraphExec& ready = graphs_[way];
    if (ready != nullptr) return ready;
    CUgraph graph = nullptr;
    CUDA(cuStreamBeginCapture, handle(), CU_STREAM_CAPTURE_MODE_GLOBAL);
    queue_model();
    if (way == Way::ours) send(way);
    CUDA(cuStreamEndCapture, handle(), &graph);
    CUDA(cuGraphInstantiateWithFlags, &ready, graph, 0);
    CUDA(cuGraphDestroy, graph);
    return ready;
  }

  void begin_round(Way way) {
    const std::size_t first = std::exchange(next_, next_ + steps_in_round);
    if (way == Way::unsent) return;
    link_.receipts.checked_steps = 0;
    reader_.tell(Order{way, first});
    reader_.hear<bool>();
  }

  void await_reader(int steps) const {
    for (const auto start = Clock::now(); link_.receipts.checked_steps < steps;) {
      if (Clock::now() - start < 5s) continue;
      writer_.check();
      throw std::runtime_error("a step did not arrive in 5 s");
    }
    check(!link_.receipts.wrong, "a step");
  }

  const Link& link_;
  const Partner& reader_;
  tb::Device device_;
  tb::Stream stream_ = tb::Stream::create(device_);
  tb::Module module_ = device_.compile(model);
  tb::Kernel layer_ = module_.kernel("layer");
  tb::Kernel sample_ = module_.kernel("sample");
  tb::Tensor prepared_ =
      tb::from_blob(link_.steps.data(), {std::ssize(link_.steps), words}, tb::int64)
          .copy_to(device_);
  tb::Tensor state_ = tb::empty({32}, tb::uint32, device_);
  tb::Tensor next_on_device_ = tb::empty({1}, tb::uint32, device_);
  tb::Tensor step_ = tb::empty({words}, tb::int64, device_);
  tb::Tensor tokens_ = step_.slice(0, 0, token_words).reshape({batch, width});
  std::optional<tb::Tensor> counts_ = step_.slice(0, token_words, words).view(tb::int32);
  tb::TokenWriter writer_ = tb::Bus(link_.bus).token_writer("steps", {.device = device_});
  tb::StepOptions options_{.stream = stream_};
  std::map<Way, CUgraphExec> graphs_;
  void* pinned_ = nullptr;
  SystemV::Envelope<UpstreamStep> envelope_;
  std::size_t next_ = 0;
};

Contenders contenders_of(Engine& engine) {
  const std::map<std::string, Way> ways{
      {"unsent", Way::unsent}, {"ours", Way::ours}, {"upstream", Way::upstream}};
  Contenders all;
  for (const auto& [name, way] : ways) {
    all["queued " + name] = [&engine, by = way] { return engine.decode(by, false); };
    all["replayed " + name] = [&engine, by = way] { return engine.decode(by, true); };
    if (way == Way::unsent) continue;
    all["call " + name] = [&engine, by = way] { return engine.call(by, false); };
    all["delivery " + name] = [&engine, by = way] { return engine.call(by, true); };
  }
  return all;
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 4) {
    std::cerr << "usage: tensorbus_bench_tokens_cuda DIRECTORY DEVICE full|random\n";
    return 2;
  }
  const Link link{argv[1], random_steps(61, argv[3] == std::string_view("full"))};
  // Before the driver starts, which does not survive a fork.
  const Partner reader([&](const Partner& parent) { read_steps(link, parent); });
  const tb::Device device(argv[2]);
  device.make_current();
  Engine engine(link, reader, device);
  answer(contenders_of(engine));
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
