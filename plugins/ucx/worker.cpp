// Only tagged messages are used. Over TCP they are several times as fast as UCX's emulated puts and
// gets, and over RDMA a long one is itself a put or a get, straight between the two buffers.
#include "ucx/worker.hpp"

#include <ucp/api/ucp.h>

#include <cstdlib>
#include <stdexcept>

namespace tensorbus::ucx {
namespace {

void check(ucs_status_t status, const std::string& action) {
  if (status != UCS_OK) throw std::runtime_error(action + ": " + ucs_status_string(status));
}

/// For a pointer that one function of UCX's releases.
template <auto Release>
struct Releaser {
  void operator()(auto* handle) const noexcept { Release(handle); }
};

/// It must have ended, or its worker have halted, before it is destroyed.
class TaggedRequest final : public Request {
 public:
  TaggedRequest(ucp_worker_h worker, ucs_status_ptr_t started, bool receives) noexcept
      : worker_(worker), receives_(receives) {
    if (UCS_PTR_IS_PTR(started)) {
      handle_.reset(started);
    } else {
      status_ = UCS_PTR_STATUS(started);
    }
  }

  bool has_ended() noexcept override {
    if (status_ == UCS_INPROGRESS) {
      status_ = receives_ ? ucp_tag_recv_request_test(handle_.get(), &received_)
                          : ucp_request_check_status(handle_.get());
    }
    return status_ != UCS_INPROGRESS;
  }
  [[nodiscard]] const char* problem() const noexcept override {
    return status_ == UCS_OK ? nullptr : ucs_status_string(status_);
  }
  [[nodiscard]] std::size_t bytes() const noexcept override { return received_.length; }
  void cancel() noexcept override {
    if (receives_ && !has_ended()) ucp_request_cancel(worker_, handle_.get());
  }

 private:
  ucp_worker_h worker_;
  bool receives_;
  std::unique_ptr<void, Releaser<ucp_request_free>> handle_;
  ucs_status_t status_ = UCS_INPROGRESS;
  ucp_tag_recv_info_t received_{};
};

class TaggedEndpoint final : public Endpoint {
 public:
  TaggedEndpoint(ucp_worker_h worker, const std::string& address, const bool& is_halted)
      : worker_(worker), is_halted_(is_halted) {
    ucp_ep_params_t parameters{};
    parameters.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS |
                            UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE | UCP_EP_PARAM_FIELD_ERR_HANDLER;
    parameters.address = reinterpret_cast<const ucp_address_t*>(address.data());
    parameters.err_mode = UCP_ERR_HANDLING_MODE_PEER;
    parameters.err_handler = {[](void* self, ucp_ep_h, ucs_status_t status) {
                                static_cast<TaggedEndpoint*>(self)->status_ = status;
                              },
                              this};
    check(ucp_ep_create(worker, &parameters, &endpoint_), "UCX cannot reach the peer");
  }

  ~TaggedEndpoint() override {
    if (is_halted_) return;  // it goes with the worker
    ucp_request_param_t parameters{};
    parameters.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS;
    parameters.flags = UCP_EP_CLOSE_FLAG_FORCE;
    TaggedRequest closing(worker_, ucp_ep_close_nbx(endpoint_, &parameters), false);
    while (!closing.has_ended()) ucp_worker_progress(worker_);
  }

  std::unique_ptr<Request> send(std::uint64_t tag, std::span<const std::byte> bytes) override {
    const ucp_request_param_t parameters{};
    return std::make_unique<TaggedRequest>(
        worker_, ucp_tag_send_nbx(endpoint_, bytes.data(), bytes.size(), tag, &parameters), false);
  }
  [[nodiscard]] const char* problem() const noexcept override {
    if (is_halted_) return "UCX could not end a transfer with a lost peer";
    return status_ == UCS_OK ? nullptr : ucs_status_string(status_);
  }

 private:
  ucp_worker_h worker_;
  const bool& is_halted_;
  ucp_ep_h endpoint_ = nullptr;
  ucs_status_t status_ = UCS_OK;
};

/// The user's own setting stands.
void prefer(ucp_config_t* config, const std::string& name, const std::string& value) {
  if (std::getenv(("UCX_" + name).c_str()) != nullptr) return;
  check(ucp_config_modify(config, name.c_str(), value.c_str()), "UCX refuses its " + name);
}

/// Releases differ in whether a transport's setting takes its prefix here, and some refuse the
/// other form.
void set_for_tcp(ucp_config_t* config, const std::string& name, const char* value) {
  for (const std::string& form : {name, "TCP_" + name})
    ucp_config_modify(config, form.c_str(), value);
}

/// By default a long message crosses TCP in 8 KiB, with a system call for each. The two sizes must
/// suit each other, so if the user has set either, both are left alone.
void widen_tcp_segments(ucp_config_t* config) {
  if (std::getenv("UCX_TCP_TX_SEG_SIZE") != nullptr) return;
  if (std::getenv("UCX_TCP_RX_SEG_SIZE") != nullptr) return;
  // Two segments of this size carry 1 MiB and its headers.
  for (const char* name : {"TX_SEG_SIZE", "RX_SEG_SIZE"}) set_for_tcp(config, name, "520K");
  // UCX cannot end a receive that has got only some segments of an eager message.
  if (std::getenv("UCX_NET_DEVICES") == nullptr) prefer(config, "RNDV_THRESH", "513K");
}

ucp_context_h create_context(const std::string& interface) {
  ucp_config_t* read = nullptr;
  check(ucp_config_read(nullptr, nullptr, &read), "UCX cannot read its settings");
  const std::unique_ptr<ucp_config_t, Releaser<ucp_config_release>> config(read);
  prefer(read, "NET_DEVICES", interface);
  // Two buses on one machine may share no memory, as between containers.
  prefer(read, "TLS", "^sm");
  widen_tcp_segments(read);
  // A blocking connect outlasts any deadline if the link is cut, and UCX aborts the process if the
  // peer goes just after it.
  if (std::getenv("UCX_TCP_CONN_NB") == nullptr) set_for_tcp(read, "CONN_NB", "y");
  ucp_params_t parameters{};
  parameters.field_mask = UCP_PARAM_FIELD_FEATURES;
  parameters.features = UCP_FEATURE_TAG | UCP_FEATURE_WAKEUP;
  ucp_context_h context = nullptr;
  check(ucp_init(&parameters, read, &context), "UCX cannot start on " + interface);
  return context;
}

class TaggedWorker final : public Worker {
 public:
  explicit TaggedWorker(const std::string& interface) : context_(create_context(interface)) {
    ucp_worker_params_t parameters{};
    parameters.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE;
    parameters.thread_mode = UCS_THREAD_MODE_SERIALIZED;
    ucp_worker_h worker = nullptr;
    check(ucp_worker_create(context_.get(), &parameters, &worker), "UCX cannot make a worker");
    worker_.reset(worker);
    check(ucp_worker_get_efd(worker, &descriptor_), "UCX cannot wait for events");
  }

  std::string address() override {
    ucp_address_t* address = nullptr;
    std::size_t length = 0;
    check(ucp_worker_get_address(worker_.get(), &address, &length), "UCX has no address");
    std::string bytes(reinterpret_cast<const char*>(address), length);
    ucp_worker_release_address(worker_.get(), address);
    return bytes;
  }

  std::unique_ptr<Endpoint> connect(const std::string& address) override {
    return std::make_unique<TaggedEndpoint>(worker_.get(), address, is_halted_);
  }

  std::unique_ptr<Request> receive(std::uint64_t tag, std::span<std::byte> bytes) override {
    ucp_request_param_t parameters{};
    // Some releases do not give the length of a receive that ends at once.
    parameters.op_attr_mask = UCP_OP_ATTR_FLAG_NO_IMM_CMPL;
    return std::make_unique<TaggedRequest>(
        worker_.get(),
        ucp_tag_recv_nbx(worker_.get(), bytes.data(), bytes.size(), tag, ~ucp_tag_t{0},
                         &parameters),
        true);
  }

  [[nodiscard]] bool reaches(std::string_view device_type) const noexcept override {
    ucp_context_attr_t attributes{};
    attributes.field_mask = UCP_ATTR_FIELD_MEMORY_TYPES;
    if (ucp_context_query(context_.get(), &attributes) != UCS_OK) return false;
    const auto has = [&](unsigned type) { return (attributes.memory_types >> type & 1U) != 0; };
    return (device_type == "cuda" && has(UCS_MEMORY_TYPE_CUDA)) ||
           (device_type == "hip" && has(UCS_MEMORY_TYPE_ROCM));
  }

  bool progress() noexcept override {
    return !is_halted_ && ucp_worker_progress(worker_.get()) != 0;
  }
  bool arm() noexcept override { return is_halted_ || ucp_worker_arm(worker_.get()) == UCS_OK; }
  [[nodiscard]] int descriptor() const noexcept override { return descriptor_; }
  void halt() noexcept override { is_halted_ = true; }
  [[nodiscard]] bool is_halted() const noexcept override { return is_halted_; }

 private:
  std::unique_ptr<ucp_context, Releaser<ucp_cleanup>> context_;
  std::unique_ptr<ucp_worker, Releaser<ucp_worker_destroy>> worker_;
  int descriptor_ = -1;
  bool is_halted_ = false;
};

}  // namespace

std::unique_ptr<Worker> create_worker(const std::string& interface) {
  return std::make_unique<TaggedWorker>(interface);
}

}  // namespace tensorbus::ucx
