// libFuzzer's side of the target that $FUZZ_TARGET names. With none, it lists the targets. The last
// argument is the folder of the corpus, which gets the seeds, or else an input to run again.
#include <cstdio>
#include <cstdlib>

#include "base/settings.hpp"
#include "fuzz.hpp"

using namespace tensorbus;

namespace {
const fuzz::Target* chosen = nullptr;
}

extern "C" int LLVMFuzzerInitialize(int* count, char*** arguments) {
  const std::optional<std::string> name = setting("FUZZ_TARGET");
  if (!name) {
    for (const auto& [each, target] : fuzz::targets()) std::puts(each.c_str());
    std::exit(0);
  }
  chosen = &fuzz::targets().at(*name);
  const std::filesystem::path corpus = (*arguments)[*count - 1];
  if (!std::filesystem::is_directory(corpus)) return 0;
  int number = 0;
  for (const fuzz::Strings& inputs : {chosen->seeds(), chosen->hard_cases()}) {
    for (const std::string& input : inputs) {
      fuzz::write_file(corpus / text("seed-{}", number++), input);
    }
  }
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const char* bytes, std::size_t size) {
  fuzz::accepts(*chosen, {bytes, size});
  return 0;
}
