#pragma once

#include <cstddef>
#include <string_view>

namespace tensorbus::formats {

/// How much of a file reject_impostor needs to see.
inline constexpr std::size_t signature_bytes = 64;

/// Throws Corrupt, with the remedy, if a file's first bytes are those of something that people find
/// in a checkpoint's place. Ask only about a file that is known to be wrong: a good header's length
/// can spell a short signature by chance.
void reject_impostor(std::string_view first_bytes);

}  // namespace tensorbus::formats
