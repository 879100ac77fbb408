#pragma once

#include <fcntl.h>

#include <cstdio>

#include "base/error.hpp"
#include "os/file.hpp"

namespace tensorbus::keeper {

/// Replaces one of the keeper's files atomically. Only the holder of its lock calls this, so the
/// draft can have a fixed name, and the next keeper uses up what a killed one has left.
inline os::Descriptor replace_file(const std::filesystem::path& path, std::string_view bytes) {
  const std::filesystem::path draft = path.native() + ".new";
  os::Descriptor file = os::open_file(draft, O_RDWR | O_CREAT | O_TRUNC | O_NOFOLLOW);
  os::write_at(file.get(), 0, bytes);
  if (::rename(draft.c_str(), path.c_str()) != 0) {
    const int code = errno;
    fail_system(text("cannot replace its file {}", quote_path(path.filename())), code);
  }
  return file;
}

}  // namespace tensorbus::keeper
