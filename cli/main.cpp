#include <CLI/CLI.hpp>
#include <algorithm>
#include <charconv>
#include <exception>
#include <string>
#include <tensorbus/api.hpp>
#include <tensorbus/error.hpp>
#include <vector>

#include "commands.hpp"
#include "notation.hpp"
#include "output.hpp"

namespace tensorbus::cli {
namespace {

constexpr int failure_status = 1;
constexpr int usage_status = 2;
constexpr int most_ranks = 1024;

/// CLI11's own conversion reads 010 as octal, and some releases clamp what overflows.
template <class Number>
Number parse_number(const char* option, const std::string& text, const char* expected) {
  Number number = 0;
  const char* last = text.data() + text.size();
  const auto [end, error] = std::from_chars(text.data(), last, number);
  if (error != std::errc{} || end != last) {
    throw CLI::ValidationError(option, quoted_text(text) + " is not " + expected);
  }
  return number;
}

std::int64_t parse_step(const std::string& text) {
  return parse_number<std::int64_t>("--step", text, "a 64-bit whole number");
}

int parse_index(const std::string& text) {
  return parse_number<std::uint16_t>("--index", text, "a reader's index");
}

int parse_ranks(const std::string& text) {
  const int ranks = parse_number<int>("-n", text, "a number of ranks");
  if (ranks >= 1 && ranks <= most_ranks) return ranks;
  throw CLI::ValidationError("-n", cli::text("{} is not from 1 to {}", ranks, most_ranks));
}

Duration parse_seconds(const char* option, const std::string& text) {
  const auto seconds = parse_number<double>(option, text, "a number of seconds");
  if (seconds >= 0) return Duration(seconds);
  throw CLI::ValidationError(option, quoted_text(text) + " is not zero or more");
}

Duration parse_interval(const std::string& text) {
  const Duration interval = parse_seconds("--interval", text);
  if (interval <= std::chrono::hours(24)) return interval;
  throw CLI::ValidationError("--interval", quoted_text(text) + " is more than a day");
}

Metadata parse_metadata(const std::vector<std::string>& pairs) {
  Metadata metadata;
  for (const std::string& pair : pairs) {
    const std::size_t equals = pair.find('=');
    if (equals == 0 || equals == std::string::npos) {
      throw CLI::ValidationError("--metadata", quoted_text(pair) + " is not KEY=VALUE");
    }
    if (!metadata.emplace(pair.substr(0, equals), pair.substr(equals + 1)).second) {
      throw CLI::ValidationError("--metadata", quoted_text(pair) + " repeats a key");
    }
  }
  return metadata;
}

/// Takes off the words for a compiler or for the program of `run`, which CLI11 would interpret, and
/// spells mpirun's -np as CLI11 needs it.
std::vector<std::string> take_passed_on(std::vector<std::string>& words) {
  auto word = words.begin();
  const auto skip_options = [&] {
    while (word != words.end() && word->starts_with('-')) {
      if (*word == "-np") *word = "-n";
      const std::string& option = *word++;
      if (option == "--") return;
      const bool has_value = option == "-n" || option == "--dir" || option == "--grace";
      if (has_value && word != words.end()) ++word;
    }
  };
  skip_options();
  if (word != words.end() && *word == "run") {
    ++word;
    skip_options();
  } else if (word != words.end() && *word != "cc" && *word != "c++") {
    return {};
  }
  if (word == words.end()) return {};
  std::vector<std::string> passed_on(++word, words.end());
  words.erase(word, words.end());
  return passed_on;
}

class CommandLine {
 public:
  CommandLine() {
    app_.set_version_flag("--version", std::string("tensorbus ") + version());
    app_.require_subcommand(0, 1);
    add_directory(app_);
    add_load();
    CLI::App& save = add("save", "Write a name's newest version as a safetensors file", run_save);
    add_name(save);
    add_path(save, "The file to write, or a folder for a model.safetensors");
    add_json(add("ls", "List the names and groups on the bus", run_list))
        .add_flag("--prometheus", arguments_.prometheus,
                  "Print metrics in Prometheus's text format")
        ->excludes("--json");
    add_name(add_json(add("show", "Show a name's tensors or backlog, and its holders", run_show)));
    add_name(add("rm", "Remove a name; readers keep what they have opened", run_remove));
    add_tail();
    add_top();
    add_json(add("devices", "List the devices", run_devices));
    add_json(add("doctor", "Try each path here, and say why any does not work", run_doctor));
    add_conform();
    add_run();
    add("cc", "Compile an OpenSHMEM program in C; all that follows is the compiler's", run_cc);
    add("c++", "The same for C++", run_cxx);
    add_plan();
    add_address(add("serve", "Run the bus's keeper, or offer the bus to other hosts", run_serve),
                "--listen", "Offer the bus to those who know $TENSORBUS_SECRET, and be no keeper");
    add_pull();
    add("stop", "Remove every name and end the keeper", run_stop);
  }

  int run(std::vector<std::string> words) {
    arguments_.passed_on = take_passed_on(words);
    try {
      app_.parse(std::vector(words.rbegin(), words.rend()));
      if (chosen_ == nullptr) throw CLI::RequiredError("a subcommand");
    } catch (const CLI::Success& request) {
      return app_.exit(request);
    } catch (const CLI::ParseError& error) {
      print_error(std::string(error.what()) + "; see " + scope() + " --help");
      return usage_status;
    }
    chosen_(arguments_);
    flush_output();
    return 0;
  }

 private:
  using Action = void (*)(const Arguments&);

  [[nodiscard]] std::string scope() const {
    const std::vector<CLI::App*> named = app_.get_subcommands();
    return named.empty() ? "tensorbus" : "tensorbus " + named.front()->get_name();
  }

  CLI::App& add(const char* name, const char* description, Action action) {
    CLI::App& command = *app_.add_subcommand(name, description);
    command.callback([this, action] { chosen_ = action; });
    add_directory(command);
    return command;
  }

  void add_directory(CLI::App& command) {
    command
        .add_option_function<std::string>(
            "--dir", [this](const std::string& path) { arguments_.directory = path; },
            "The bus's directory (default: $TENSORBUS_DIR, else /tmp/tensorbus-UID)")
        ->type_name("PATH");
  }

  void add_name(CLI::App& command) {
    command.add_option("NAME", arguments_.name, "The name on the bus")->required();
  }

  void add_path(CLI::App& command, const char* description) {
    command
        .add_option_function<std::string>(
            "PATH", [this](const std::string& path) { arguments_.path = path; }, description)
        ->required();
  }

  CLI::Option* add_address(CLI::App& command, const char* name, const char* description) {
    return command
        .add_option_function<std::string>(
            name, [this](const std::string& address) { arguments_.address = address; }, description)
        ->type_name("HOST:PORT");
  }

  void add_wait(CLI::App& command, const char* description) {
    command
        .add_option_function<std::string>(
            "--timeout",
            [this](const std::string& text) { arguments_.wait = parse_seconds("--timeout", text); },
            description)
        ->type_name("SECONDS");
  }

  CLI::App& add_json(CLI::App& command) {
    command.add_flag("--json", arguments_.json, "Print JSON");
    return command;
  }

  void add_load() {
    CLI::App& load =
        add("load", "Load a safetensors checkpoint as a name's next version", run_load);
    add_path(load, "A .safetensors file, an index of shards, or their folder");
    add_name(load);
    add_device(load);
    load.add_flag("--writable", arguments_.writable, "Let readers open it for writing");
    load.add_option_function<std::string>(
            "--step", [this](const std::string& text) { arguments_.step = parse_step(text); },
            "The training step to record")
        ->type_name("N");
    load.add_option_function<std::vector<std::string>>(
            "--metadata",
            [this](const std::vector<std::string>& pairs) {
              arguments_.metadata = parse_metadata(pairs);
            },
            "Added to the checkpoint's own; may be repeated")
        ->type_name("KEY=VALUE")
        ->allow_extra_args(false);
  }

  void add_tail() {
    CLI::App& tail = add_json(add("tail", "Read a channel, and print each message", run_tail));
    add_name(tail);
    tail.add_option_function<std::string>(
            "--index", [this](const std::string& text) { arguments_.index = parse_index(text); },
            "The reader whose messages it consumes (default: 0)")
        ->type_name("N");
    add_wait(tail, "For the channel (default: 10), and for each message (default: none)");
    add_address(tail, "--from", "Read it on another host");
  }

  void add_top() {
    CLI::App& top = add_json(add("top", "Watch memory, its holders, backlogs and groups", run_top));
    top.add_option_function<std::string>(
           "--interval",
           [this](const std::string& text) { arguments_.interval = parse_interval(text); },
           "Between frames (default: 1)")
        ->type_name("SECONDS");
    top.add_option_function<std::string>(
           "--count",
           [this](const std::string& text) {
             arguments_.frames = parse_number<std::uint64_t>("--count", text, "a number of frames");
           },
           "End after this many frames")
        ->type_name("N");
  }

  void add_pull() {
    CLI::App& pull = add("pull", "Copy a snapshot from other hosts onto this bus", run_pull);
    add_address(pull, "ADDRESS", "A server, or several joined by commas")->required();
    add_name(pull);
    pull.add_option_function<std::string>(
            "--as", [this](const std::string& name) { arguments_.local_name = name; },
            "The copy's name (default: the same)")
        ->type_name("NAME");
    add_device(pull);
    pull.add_flag("--follow", arguments_.follow, "Go on to pull each newer version");
    add_wait(pull, "For each version (default: 0, or none with --follow)");
  }

  void add_device(CLI::App& command) {
    command.add_option("--device", arguments_.device,
                       "Where it goes, such as cuda:0 (default: cpu)");
  }

  void add_conform() {
    CLI::App& conform =
        add_json(add("conform", "Run the conformance suite on a device", run_conform));
    conform.add_option("DEVICE", arguments_.device, "Such as cpu or cuda:0")->required();
    conform
        .add_option("--only", arguments_.only,
                    "A capability, or a check such as kernels/maths; may be repeated")
        ->type_name("NAME")
        ->allow_extra_args(false);
    conform
        .add_option_function<int>(
            "--timeout", [this](int seconds) { arguments_.timeout = seconds; },
            "For each check (default: 180)")
        ->type_name("SECONDS")
        ->check(CLI::Range(1, 86'400).description(""));
  }

  void add_run() {
    CLI::App& run = add("run", "Start a program as each rank of a group", run_ranks);
    run.add_option_function<std::string>(
           "-n", [this](const std::string& text) { arguments_.ranks = parse_ranks(text); },
           "The number of ranks; also -np")
        ->type_name("N")
        ->required();
    run.add_flag("--bind", arguments_.bind, "Pin each rank to its share of the cores");
    run.add_option_function<std::string>(
           "--grace",
           [this](const std::string& text) { arguments_.grace = parse_seconds("--grace", text); },
           "From a rank's failure to SIGTERM for the rest, and from then to SIGKILL (default: 5)")
        ->type_name("SECONDS");
    run.add_option("PROGRAM", arguments_.name, "All that follows it is its own")->required();
  }

  void add_plan() {
    CLI::App& command =
        add_json(add("plan", "Print who sends what to whom between two layouts", run_plan));
    PlanArguments& plan = arguments_.plan;
    add_notation(command, "SHAPE", "The global shape, such as 4096x1024",
                 [&plan](const std::string& text) { plan.shape = parse_shape(text); });
    add_notation(command, "FROM", "A mesh and its placements, such as '2x2:Shard(0),Partial(sum)'",
                 [&plan](const std::string& text) { plan.source = parse_layout(text); });
    add_notation(command, "TO", "The same; the mesh 2+4 has ranks 4 and 5, as has [4,5]",
                 [&plan](const std::string& text) { plan.destination = parse_layout(text); });
    const auto read_rank = [&plan](const std::string& text) {
      plan.rank = parse_number<int>("--rank", text, "a rank");
      if (plan.rank < 0) throw CLI::ValidationError("--rank", text + " is negative");
    };
    command.add_option_function<std::string>("--rank", read_rank, "Only what this rank receives")
        ->type_name("N");
  }

  static void add_notation(CLI::App& command, const char* name, const char* description,
                           std::function<void(const std::string&)> read) {
    const auto read_or_refuse = [name, read = std::move(read)](const std::string& text) {
      try {
        read(text);
      } catch (const InvalidArgument& error) {
        throw CLI::ValidationError(name, error.what());
      }
    };
    command.add_option_function<std::string>(name, read_or_refuse, description)->required();
  }

  CLI::App app_{"Shares named tensors between processes, on CPU and GPU.", "tensorbus"};
  Arguments arguments_;
  Action chosen_ = nullptr;
};

}  // namespace
}  // namespace tensorbus::cli

int main(int count, char** values) {
  namespace cli = tensorbus::cli;
  try {
    return cli::CommandLine().run({values + std::min(count, 1), values + count});
  } catch (const std::exception& error) {
    cli::print_error(error.what());
    return cli::failure_status;
  }
}
