// A System V message queue, as upstream uses it.
#pragma once

#include <sys/msg.h>

#include "partner.hpp"

class SystemV {
 public:
  template <class Body>
  struct Envelope {
    long type = 1;
    Body body{};
  };

  SystemV() : id_(checked(::msgget(IPC_PRIVATE, 0600), "msgget")) {}
  SystemV(const SystemV&) = delete;
  SystemV& operator=(const SystemV&) = delete;
  ~SystemV() { ::msgctl(id_, IPC_RMID, nullptr); }

  template <class Body>
  void send(const Envelope<Body>& envelope, bool polls) const {
    while (::msgsnd(id_, &envelope, sizeof(Body), polls ? IPC_NOWAIT : 0) < 0) {
      if (errno != EAGAIN) checked(-1, "msgsnd");
    }
  }

  template <class Body>
  void receive(Envelope<Body>& envelope, bool polls) const {
    while (::msgrcv(id_, &envelope, sizeof(Body), 0, polls ? IPC_NOWAIT : 0) < 0) {
      if (errno != ENOMSG) checked(-1, "msgrcv");
    }
  }

 private:
  int id_;
};
