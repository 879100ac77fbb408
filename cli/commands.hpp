#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <tensorbus/layout.hpp>
#include <tensorbus/snapshot.hpp>
#include <tensorbus/wait.hpp>
#include <vector>

namespace tensorbus::cli {

struct PlanArguments {
  Shape shape;
  Layout source = Layout::whole();
  Layout destination = Layout::whole();
  /// If absent, each of the destination's.
  std::optional<int> rank;
};

/// The command line. Each subcommand reads the fields that it declares.
struct Arguments {
  /// Empty for the default bus.
  std::filesystem::path directory;
  std::string name;
  std::filesystem::path path;
  /// Where to listen, or the hosts to read from.
  std::optional<std::string> address;
  /// What a pull calls its copy.
  std::optional<std::string> local_name;
  std::string device = "cpu";
  Metadata metadata;
  std::optional<std::int64_t> step;
  std::vector<std::string> only;
  /// In seconds.
  std::optional<int> timeout;
  /// For the name, and for each message or version.
  std::optional<Duration> wait;
  /// What follows `cc` or `c++`, or the program that `run` is given as `name`.
  std::vector<std::string> passed_on;
  Duration grace = std::chrono::seconds(5);
  /// Between the frames of `top`, which has no end if they are not counted.
  Duration interval = std::chrono::seconds(1);
  std::optional<std::uint64_t> frames;
  int ranks = 0;
  PlanArguments plan;
  int index = 0;
  bool bind = false;
  bool follow = false;
  bool writable = false;
  bool json = false;
  bool prometheus = false;
};

// Each one throws if it fails.
void run_load(const Arguments& arguments);
void run_save(const Arguments& arguments);
void run_remove(const Arguments& arguments);
void run_serve(const Arguments& arguments);
[[noreturn]] void run_listen(const Arguments& arguments);
void run_pull(const Arguments& arguments);
void run_stop(const Arguments& arguments);
void run_list(const Arguments& arguments);
void run_show(const Arguments& arguments);
void run_tail(const Arguments& arguments);
void run_top(const Arguments& arguments);
void run_devices(const Arguments& arguments);
void run_doctor(const Arguments& arguments);
void run_conform(const Arguments& arguments);
/// Exits with the ranks' status.
[[noreturn]] void run_ranks(const Arguments& arguments);
/// These two become the compiler.
[[noreturn]] void run_cc(const Arguments& arguments);
[[noreturn]] void run_cxx(const Arguments& arguments);
void run_plan(const Arguments& arguments);

}  // namespace tensorbus::cli
