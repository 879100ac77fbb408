#include "trials.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <random>
#include <system_error>
#include <tensorbus/bus.hpp>
#include <tensorbus/error.hpp>
#include <tensorbus/kernel.hpp>
#include <tensorbus/remote.hpp>

#include "output.hpp"
#include "probe.hpp"

namespace tensorbus::cli {
namespace {

constexpr std::int64_t rows = 96;
constexpr std::int64_t columns = 160;

/// Each element holds its own row-major position.
Tensor make_sample(Device device) {
  const Tensor sample = empty({rows, columns}, int64);
  auto* values = sample.data<std::int64_t>();
  for (std::int64_t position = 0; position < sample.size(); ++position) values[position] = position;
  return sample.copy_to(device);
}

/// Compares a matrix with the sample read at the given strides.
void check_sample(const Tensor& tensor, std::int64_t row_stride, std::int64_t column_stride) {
  const Tensor host = tensor.copy_to(Device());
  const auto* values = host.data<const std::int64_t>();
  const std::int64_t width = host.shape()[1];
  for (std::int64_t position = 0; position < host.size(); ++position) {
    const std::int64_t expected = position / width * row_stride + position % width * column_stride;
    if (values[position] != expected) {
      throw Error(text("element {} came back as {}, not {}", position, values[position], expected));
    }
  }
}

void check_writable(const std::filesystem::path& folder) {
  if (::access(folder.c_str(), W_OK | X_OK) != 0) {
    const int code = errno;
    throw std::system_error(code, std::generic_category(),
                            "cannot write in " + quoted_text(folder.native()));
  }
}

std::filesystem::path nearest_existing(std::filesystem::path path) {
  std::error_code ignored;
  while (path.has_relative_path() && !std::filesystem::exists(path, ignored)) {
    path = path.parent_path();
  }
  return path;
}

}  // namespace

void try_allocation(Device device) { check_sample(make_sample(device), columns, 1); }

void try_strided_copy(Device device) {
  const Tensor view = make_sample(device).slice(1, 0, columns, 2).permute({1, 0});
  check_sample(view.copy_to(device), 2, columns);
}

void try_kernel(Device device) {
  constexpr std::string_view source =
      "TB_KERNEL(scale, TB_GLOBAL tb_i64* values) { values[tb_block_index(0)] *= 3; }";
  // A cached module would hide a compiler that has stopped working.
  const Kernel kernel = device.compile(source, {.cache = false}).kernel("scale");
  const Tensor sample = make_sample(device).slice(0, 0, 2);
  kernel.launch(sample.size(), 1, {sample});
  check_sample(sample, 3 * columns, 3);
}

void try_publishing(const std::filesystem::path& bus, Device device, bool copy) {
  Bus(bus).publish("doctor", {{"sample", make_sample(device)}}, {.copy = copy, .persist = true});
}

void try_reading(const std::filesystem::path& bus, Device device) {
  const Bus connection(bus);
  const Tensor sample = connection.open("doctor")["sample"];
  connection.remove("doctor");
  if (sample.device() != device) throw Error("it arrived on " + sample.device().name());
  check_sample(sample, columns, 1);
}

void try_network(const std::filesystem::path& bus) {
  std::random_device random;
  const std::string secret =
      text("{:08x}{:08x}{:08x}{:08x}", random(), random(), random(), random());
  const Bus connection(bus);
  const Server server(connection, "127.0.0.1:0", {secret});
  connection.publish("offered", {{"sample", make_sample(Device())}});
  RemoteBus({server.address()}, {secret}).open("offered").pull(connection, {.name = "doctor"});
  try_reading(bus, Device());
}

void try_tokens(const std::filesystem::path& bus, Device device) {
  const Bus connection(bus);
  const TokenWriter writer = connection.token_writer(
      "doctor-tokens", {.max_batch = rows, .max_tokens = columns, .device = device});
  const TokenReader reader = connection.token_reader("doctor-tokens");
  const Tensor sample = make_sample(device);
  writer.send(sample);
  writer.close();
  const Step step = reader.receive(std::chrono::seconds(10));
  const Tensor received = empty({rows, columns}, int64);
  if (std::ssize(step.tokens()) != received.size()) {
    throw Error(text("{} tokens arrived, not {}", step.tokens().size(), received.size()));
  }
  std::ranges::copy(step.tokens(), received.data<std::int64_t>());
  check_sample(received, columns, 1);
}

std::string inspect_directory(const std::filesystem::path& directory) {
  const std::string name = quoted_text(directory.native());
  struct stat status{};
  if (::stat(directory.c_str(), &status) != 0) {
    if (const int code = errno; code != ENOENT) {
      throw std::system_error(code, std::generic_category(), "cannot reach " + name);
    }
    check_writable(nearest_existing(std::filesystem::absolute(directory)));
    return name + " will be created on first use";
  }
  if (!S_ISDIR(status.st_mode)) throw Error(name + " is not a directory; set TENSORBUS_DIR to one");
  if (status.st_uid != ::geteuid()) {
    throw Error(text("{} belongs to user {}, and you are {}; set TENSORBUS_DIR to one of your own",
                     name, status.st_uid, ::geteuid()));
  }
  if ((status.st_mode & (S_IWGRP | S_IWOTH)) != 0) {
    throw Error(name + " can be written by other users; run chmod 700 on it");
  }
  check_writable(directory);
  if (!has_keeper(directory)) return name + " has no keeper; one starts on first use";
  // Throws if the keeper speaks another protocol, or does not answer.
  Bus(directory, {.timeout = std::chrono::seconds(3)}).close();
  return name + " has a keeper running";
}

}  // namespace tensorbus::cli
