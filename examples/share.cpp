// One process publishes a tensor, and a second one reads it in place.

#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <exception>
#include <iostream>
#include <numeric>
#include <string>
#include <tensorbus/tensorbus.hpp>
#include <vector>

namespace tb = tensorbus;
using namespace std::chrono_literals;

namespace {

void publish(const std::string& name) {
  const tb::Bus bus;
  std::vector<float> values{1, 2, 3, 4, 5, 6};
  bus.publish(name, {{"w", tb::from_blob(values.data(), {2, 3}, tb::float32)}});
  bus.remove(name, {.after_readers = 1, .timeout = 10s});
}

void print_sum(const std::string& name) {
  const tb::Snapshot model = tb::Bus().open(name, {.timeout = 10s});
  const auto* values = model["w"].data<const float>();
  const float sum = std::accumulate(values, values + model["w"].size(), 0.0F);
  std::cout << "version " << model.version() << ": the sum of w is " << sum << '\n';
}

}  // namespace

int main() try {
  const std::string name = "share-example";
  const pid_t reader = fork();
  if (reader == 0) {
    print_sum(name);
    return 0;
  }
  publish(name);
  int status = 0;
  return waitpid(reader, &status, 0) == reader && status == 0 ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
