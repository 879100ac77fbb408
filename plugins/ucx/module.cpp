#include <openssl/crypto.h>
#include <openssl/hmac.h>
#include <openssl/rand.h>
#include <ucp/api/ucp.h>
#include <ucs/config/global_opts.h>
#include <xxhash.h>

#include <cstdlib>
#include <mutex>
#include <stdexcept>
#include <vector>

#include "ucx/checksum.hpp"
#include "ucx/worker.hpp"

namespace tensorbus::ucx {
namespace {

class Linked final : public Module {
 public:
  // UCX would report each lost peer on standard output.
  Linked() {
    if (std::getenv("UCX_LOG_LEVEL") == nullptr) ucs_global_opts_set_value("LOG_LEVEL", "fatal");
  }

  [[nodiscard]] std::string version() const override { return ucp_get_version_string(); }
  std::unique_ptr<Worker> create_worker(const std::string& interface) override {
    return ucx::create_worker(interface);
  }

  void call_at_exit(void (*function)()) noexcept override {
    const std::scoped_lock lock(mutex_);
    at_exit_.push_back(function);
  }
  void exit() const {
    for (const auto function : at_exit_) function();
  }

  [[nodiscard]] std::uint64_t checksum(std::span<const std::byte> bytes,
                                       std::uint64_t seed) const noexcept override {
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx2")) return checksum_with_avx2(bytes.data(), bytes.size(), seed);
#endif
    return XXH3_64bits_withSeed(bytes.data(), bytes.size(), seed);
  }

  Digest random() override {
    Digest bytes{};
    if (RAND_bytes(bytes.data(), bytes.size()) != 1)
      throw std::runtime_error("OpenSSL has no random bytes");
    return bytes;
  }

  Digest sign(std::string_view key, std::string_view message) override {
    Digest digest{};
    if (HMAC(EVP_sha256(), key.data(), static_cast<int>(key.size()),
             reinterpret_cast<const unsigned char*>(message.data()), message.size(), digest.data(),
             nullptr) == nullptr) {
      throw std::runtime_error("OpenSSL cannot compute an HMAC");
    }
    return digest;
  }

  [[nodiscard]] bool are_equal(const Digest& one, const Digest& other) const noexcept override {
    return CRYPTO_memcmp(one.data(), other.data(), one.size()) == 0;
  }

 private:
  std::mutex mutex_;
  std::vector<void (*)()> at_exit_;
};

Linked* linked = nullptr;

// The loader runs this after the program's exit handlers, and before UCX's own destructors.
__attribute__((destructor)) void before_ucx_goes() {
  if (linked != nullptr) linked->exit();
}

}  // namespace

extern "C" __attribute__((visibility("default"))) Module* tensorbus_ucx_module(
    const char* release) {
  static Linked* const made = linked = new Linked;
  return std::string_view(release) == TENSORBUS_VERSION ? made : nullptr;
}

}  // namespace tensorbus::ucx
