// The keeper as a client starts it. It detaches, and closes its standard error once it is ready or
// has said why not.
#include <fcntl.h>
#include <unistd.h>

#include <cstdio>
#include <tensorbus/bus.hpp>
#include <tensorbus/error.hpp>
#include <vector>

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
                                  .on_ready = [] { ::dup2(STDOUT_FILENO, STDERR_FILENO); }});
  return 0;
} catch (const tensorbus::AlreadyExists&) {
  return 0;  // another client's keeper won the race
} catch (const std::exception& error) {
  static_cast<void>(std::fputs(error.what(), stderr));
  return 1;
}
