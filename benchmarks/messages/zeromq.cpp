#include <zmq.h>

#include "messages/link.hpp"
#include "partner.hpp"

namespace {

class ZeroMq {
 public:
  ZeroMq(const std::string& address, int side) {
    const int linger = 0;
    checked(zmq_setsockopt(socket_.get(), ZMQ_LINGER, &linger, sizeof linger), "zmq_setsockopt");
    checked((side == 0 ? zmq_bind : zmq_connect)(socket_.get(), address.c_str()), address.c_str());
  }

  template <class T>
  void send(const auto& fill) {
    zmq_msg_t message;
    checked(zmq_msg_init_size(&message, sizeof(T)), "zmq_msg_init_size");
    fill(*static_cast<T*>(zmq_msg_data(&message)));
    checked(zmq_msg_send(&message, socket_.get(), 0), "zmq_msg_send");
  }

  template <class T>
  bool receive(const auto& look) {
    zmq_msg_t message;
    zmq_msg_init(&message);
    const int bytes = checked(zmq_msg_recv(&message, socket_.get(), 0), "zmq_msg_recv");
    const bool good = bytes == sizeof(T) && look(*static_cast<const T*>(zmq_msg_data(&message)));
    zmq_msg_close(&message);
    return good;
  }

 private:
  using Handle = std::unique_ptr<void, int (*)(void*)>;
  Handle context_{zmq_ctx_new(), zmq_ctx_term};
  Handle socket_{zmq_socket(context_.get(), ZMQ_PAIR), zmq_close};
};

}  // namespace

std::unique_ptr<Link> link_by_zeromq(const std::string& folder, int side) {
  return std::make_unique<LinkOver<ZeroMq>>("ipc://" + folder + "/zeromq", side);
}
