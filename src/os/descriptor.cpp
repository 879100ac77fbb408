#include "os/descriptor.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <utility>

#include "base/error.hpp"
#include "os/fork.hpp"

namespace tensorbus::os {
namespace {

// The owner of each open descriptor, by number. Never destroyed: threads outlive static
// destructors.
std::vector<Descriptor*>* owners = nullptr;

Descriptor*& owner_of(int number) {
  if (owners == nullptr) owners = new std::vector<Descriptor*>;
  const auto index = static_cast<std::size_t>(number);
  if (index >= owners->size()) owners->resize(index + 1);
  return (*owners)[index];
}

}  // namespace

Descriptor::Descriptor(int number, std::string_view action) : number_(number) {
  if (number < 0) fail_system(action);
  const ProcessLock lock;
  // With standard error closed, the program's next warning would be written into shared memory.
  if (number <= STDERR_FILENO) {
    number_ = ::fcntl(number, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    ::close(number);
    if (number_ < 0) fail_system(action, EMFILE);
  }
  owner_of(number_) = this;
}

Descriptor::Descriptor(Descriptor&& other) noexcept { *this = std::move(other); }

Descriptor& Descriptor::operator=(Descriptor&& other) noexcept {
  if (this == &other) return *this;
  close();
  const ProcessLock lock;
  number_ = std::exchange(other.number_, -1);
  inherited_ = other.inherited_;
  if (number_ >= 0) owner_of(number_) = this;
  return *this;
}

int Descriptor::release() noexcept {
  if (number_ < 0) return -1;
  const ProcessLock lock;
  owner_of(number_) = nullptr;
  return std::exchange(number_, -1);
}

// Outside the lock, because the last close of a large memfd takes seconds.
void Descriptor::close() noexcept {
  if (const int number = release(); number >= 0) ::close(number);
}

void Descriptor::close_uninherited() noexcept {
  if (owners == nullptr) return;
  for (Descriptor* owner : *owners) {
    if (owner != nullptr && !owner->inherited_) owner->close();
  }
}

}  // namespace tensorbus::os
