#include <algorithm>
#include <array>
#include <csignal>
#include <tensorbus/conform.hpp>
#include <tensorbus/error.hpp>

#include "commands.hpp"
#include "json.hpp"
#include "output.hpp"

namespace tensorbus::cli {
namespace {

void print_results(const std::vector<CheckResult>& results, bool json) {
  constexpr std::array verdicts{"passed", "failed", "not offered", "not run"};
  Json list = Json::array();
  std::vector<Row> rows{{"CAPABILITY", "CHECK", "RESULT", "DETAIL"}};
  for (const auto& [capability, check, verdict, detail] : results) {
    const char* result = verdicts.at(static_cast<std::size_t>(verdict));
    list.push_back(
        {{"capability", capability}, {"check", check}, {"result", result}, {"detail", detail}});
    rows.push_back({capability, check, result, detail});
  }
  if (json) return print_json(list);
  print_table(std::move(rows));
}

}  // namespace

void run_conform(const Arguments& arguments) {
  // Where it is inherited as ignored, waitpid would have no status to give.
  std::signal(SIGCHLD, SIG_DFL);
  ConformOptions options{.only = arguments.only};
  if (arguments.timeout) options.timeout = std::chrono::seconds(*arguments.timeout);
  const std::vector<CheckResult> results = conform(arguments.device, options);
  print_results(results, arguments.json);
  if (const auto failed = std::ranges::count(results, Verdict::failed, &CheckResult::verdict)) {
    throw Error(text("conform {}: {} failed", quoted_text(arguments.device),
                     show_count(static_cast<std::uint64_t>(failed), "check")));
  }
}

}  // namespace tensorbus::cli
