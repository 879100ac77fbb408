// The keeper as a client starts it. It detaches, and closes its standard error once it is ready or
// has said why not.
#include <fcntl.h>
#include <unistd.h>

#include <cstdio>
#include <tensorbus/bus.hpp>
#include <tensorbus/error.hpp>
#include <vector>

#include "base/settings.hpp"

namespace {

void close_inherited() {
  std::vector<int> numbers;
  for (const auto& file : std::filesystem::directory_iterator("/proc/self/fd")) {
    numbers.push_back(std::stoi(file.path().filename()));
  }
  for (const int number : numbers) {
    if (number > STDERR_FILENO) ::close(number);
  }
}

/// Standard output is /dev/null.
void redirect_errors(const std::filesystem::path& directory) {
  const bool logs = tensorbus::setting("TENSORBUS_LOG").value_or("0") != "0";
  const int flags = O_WRONLY | O_CREAT | O_APPEND | O_NONBLOCK;
  const int file = logs ? ::open((directory / "keeper.log").c_str(), flags, 0600) : -1;
  ::dup2(file >= 0 ? file : STDOUT_FILENO, STDERR_FILENO);
  if (file >= 0) ::close(file);
}

}  // namespace

int main(int count, char** arguments) try {
  if (count != 2) throw tensorbus::Error("the library starts this program; use tensorbus serve");
  close_inherited();
  if (const pid_t child = ::fork(); child != 0) {
    if (child < 0) throw tensorbus::Error("the keeper cannot fork");
    ::_exit(0);
  }
  if (::setsid() < 0 || ::chdir("/") != 0) throw tensorbus::Error("the keeper cannot detach");
  tensorbus::serve(arguments[1], {.idle_timeout = std::chrono::seconds(2),
                                  .on_ready = [&] { redirect_errors(arguments[1]); }});
  return 0;
} catch (const tensorbus::AlreadyExists&) {
  return 0;  // another client's keeper won the race
} catch (const std::exception& error) {
  static_cast<void>(std::fputs(error.what(), stderr));
  return 1;
}
