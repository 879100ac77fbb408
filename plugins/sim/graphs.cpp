#include "sim/graphs.hpp"

#include <list>
#include <map>
#include <mutex>
#include <vector>

#include "common/system.hpp"
#include "sim/streams.hpp"

namespace tensorbus::plugin::sim {
namespace {

using Graph = std::vector<std::function<void()>>;

struct Graphs {
  std::mutex mutex;
  std::map<std::pair<std::int32_t, void*>, Graph> capturing;
  std::list<Graph> finished;
};

}  // namespace

bool capture(std::int32_t device, void* stream, std::function<void()>& work) {
  auto& graphs = process_state<Graphs>();
  const std::scoped_lock lock(graphs.mutex);
  const auto graph = graphs.capturing.find({device, stream});
  if (graph == graphs.capturing.end()) return false;
  graph->second.push_back(std::move(work));
  return true;
}

void stream_is_capturing(std::int32_t device, void* stream, std::int32_t* capturing) {
  auto& graphs = process_state<Graphs>();
  const std::scoped_lock lock(graphs.mutex);
  *capturing = graphs.capturing.contains({device, stream}) ? 1 : 0;
}

void begin_capture(std::int32_t device, void* stream) {
  auto& graphs = process_state<Graphs>();
  const std::scoped_lock lock(graphs.mutex);
  require(graphs.capturing.try_emplace({device, stream}).second, "the stream is capturing already");
}

void* end_capture(std::int32_t device, void* stream) {
  auto& graphs = process_state<Graphs>();
  const std::scoped_lock lock(graphs.mutex);
  auto node = graphs.capturing.extract({device, stream});
  require(!node.empty(), "the stream is not capturing");
  return &graphs.finished.emplace_back(std::move(node.mapped()));
}

void replay(std::int32_t device, void* graph, void* stream) {
  for (const auto& work : *static_cast<Graph*>(graph)) enqueue(device, stream, work);
}

}  // namespace tensorbus::plugin::sim
