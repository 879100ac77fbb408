// Runs the suite. One process takes check after check, because a driver is slow to start. A failure
// may have spoilt the device, so the next check gets a new process.
#include <algorithm>
#include <cstdlib>
#include <tensorbus/conform.hpp>

#include "base/codec.hpp"
#include "base/settings.hpp"
#include "conform/checks.hpp"

namespace tensorbus {
namespace conformance {
namespace {

namespace fs = std::filesystem;

struct Report {
  Verdict verdict = Verdict::not_run;
  std::string detail;

  static auto fields(auto& self) { return std::tie(self.verdict, self.detail); }
};

Report attempt(const Check& check, Session& session) try {
  Rig rig(session);
  if (!is_offered(check, rig.device())) return {Verdict::not_offered, ""};
  check.run(rig);
  return {Verdict::passed, rig.finish()};
} catch (const NotOffered& absence) {
  return {Verdict::not_offered, absence.what()};
} catch (...) {
  return {Verdict::failed, describe_exception()};
}

/// Runs the checks whose numbers it is sent.
void work(const Link& link, const std::string& device, const fs::path& folder) {
  if (!setting("TENSORBUS_CACHE_DIR"))
    ::setenv("TENSORBUS_CACHE_DIR", (folder / "cache").c_str(), 1);
  Session session(device, folder);
  try {
    while (const std::optional<Message> request = link.receive()) {
      link.send({encode(attempt(all_checks()[decode<std::uint64_t>(request->bytes)], session))});
    }
  } catch (const PeerDied&) {
    session.dismiss_peer();
    // A failed check may have left work queued.
    Backend::of(session.device()).call(&tb_plugin::synchronize_device);
  }
}

class Runner : Immovable {
 public:
  Runner(std::string_view device, Duration timeout) : device_(device), timeout_(timeout) {
    std::string pattern = fs::temp_directory_path() / "tensorbus-conform-XXXXXX";
    if (::mkdtemp(pattern.data()) == nullptr) fail_system("create a temporary folder");
    folder_ = pattern;
  }

  ~Runner() {
    if (worker_) end_worker(timeout_);
    std::error_code ignored;
    fs::remove_all(folder_, ignored);
  }

  CheckResult run(const Check& check) {
    CheckResult result{std::string(check.capability), std::string(check.name)};
    if (abandoned_ || check.capability == abandoned_capability_) return result;
    const Report report = ask_worker(check);
    result.verdict = report.verdict;
    result.detail = report.detail;
    if (result.verdict != Verdict::failed) return result;
    if (worker_) end_worker(timeout_);
    if (check.supports == Supports::everything) abandoned_ = true;
    if (check.supports == Supports::its_capability) abandoned_capability_ = check.capability;
    return result;
  }

 private:
  Report ask_worker(const Check& check) try {
    if (!worker_) worker_.emplace([this](const Link& link) { work(link, device_, folder_); });
    worker_->link().send({encode(static_cast<std::uint64_t>(&check - all_checks().data()))});
    if (const auto reply = worker_->link().receive(Deadline::after(timeout_))) {
      return decode<Report>(reply->bytes);
    }
    // A device that has hung would make each later check wait as long.
    abandoned_ = true;
    end_worker(Duration::zero());
    return {Verdict::failed,
            text("it did not end within {:g} s", std::chrono::duration<double>(timeout_).count())};
  } catch (const PeerDied&) {
    return {Verdict::failed, "its process " + end_worker(timeout_)};
  }

  std::string end_worker(Duration patience) {
    std::string ending = worker_->finish(Deadline::after(patience));
    worker_.reset();
    return ending;
  }

  std::string device_;
  Duration timeout_;
  fs::path folder_;
  std::optional<Child> worker_;
  bool abandoned_ = false;
  std::string_view abandoned_capability_;
};

bool is_named(const Check& check, const std::string& name) {
  return name == check.capability || name == text("{}/{}", check.capability, check.name);
}

void check_names(const std::vector<std::string>& names) {
  for (const std::string& name : names) {
    if (std::ranges::any_of(all_checks(), [&](const Check& one) { return is_named(one, name); })) {
      continue;
    }
    fail<InvalidArgument>("conform: {} names no check; write one such as memory or kernels/maths",
                          quote(name));
  }
}

}  // namespace
}  // namespace conformance

std::vector<CheckResult> conform(std::string_view device, const ConformOptions& options) {
  conformance::check_names(options.only);
  static_cast<void>(Deadline::after(options.timeout));
  conformance::Runner runner(device, options.timeout);
  std::vector<CheckResult> results;
  for (const conformance::Check& check : conformance::all_checks()) {
    const auto names_it = [&](const std::string& name) {
      return conformance::is_named(check, name);
    };
    if (options.only.empty() || std::ranges::any_of(options.only, names_it)) {
      results.push_back(runner.run(check));
    }
  }
  return results;
}

}  // namespace tensorbus
