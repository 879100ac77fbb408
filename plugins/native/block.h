// Runs a block's threads on one processor. It is part of the runtime source, after cxx_runtime.h.
//
// A fibre runs one thread after another until one has to wait. Only then does the next fibre start,
// so a kernel with no barrier never switches.

// A fibre's stack has no guard page. This comes first, since kernels are inlined into this file.
#ifdef __clang__
#pragma clang diagnostic error "-Wframe-larger-than"
#else
#pragma GCC diagnostic error "-Wframe-larger-than=131072"
#endif

struct tb_context {
  void* stack;
  void* resume;
  void* frame;
};

// GCC would otherwise keep values across the call in registers that the list below does not name,
// such as those of AVX-512.
#ifdef __clang__
#define TB_OPAQUE [[gnu::noinline]]
#else
#define TB_OPAQUE [[gnu::noipa]]
#endif

// Saves the place, and goes on from another. The compiler keeps every other register itself.
TB_OPAQUE static void tb_switch(tb_context* from, const tb_context* to) {
#if defined(__x86_64__)
  asm volatile(
      "lea 1f(%%rip), %%rax\n mov %%rsp, (%0)\n mov %%rax, 8(%0)\n mov %%rbp, 16(%0)\n"
      "mov (%1), %%rsp\n mov 16(%1), %%rbp\n jmp *8(%1)\n 1:"
      : "+D"(from), "+S"(to)
      :
      : "rax", "rbx", "rcx", "rdx", "r8", "r9", "r10", "r11", "r12", "r13", "r14", "r15", "xmm0",
        "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8", "xmm9", "xmm10", "xmm11",
        "xmm12", "xmm13", "xmm14", "xmm15", "memory", "cc");
#elif defined(__aarch64__)
  register tb_context* x0 asm("x0") = from;
  register const tb_context* x1 asm("x1") = to;
  asm volatile(
      "mov x2, sp\n adr x16, 1f\n stp x2, x16, [%0]\n str x29, [%0, 16]\n"
      "ldp x2, x16, [%1]\n ldr x29, [%1, 16]\n mov sp, x2\n br x16\n 1:"
      : "+r"(x0), "+r"(x1)
      :
      : "x2", "x3", "x4", "x5", "x6", "x7", "x8", "x9", "x10", "x11", "x12", "x13", "x14", "x15",
        "x16", "x17", "x18", "x19", "x20", "x21", "x22", "x23", "x24", "x25", "x26", "x27", "x28",
        "x30", "v0", "v1", "v2", "v3", "v4", "v5", "v6", "v7", "v8", "v9", "v10", "v11", "v12",
        "v13", "v14", "v15", "v16", "v17", "v18", "v19", "v20", "v21", "v22", "v23", "v24", "v25",
        "v26", "v27", "v28", "v29", "v30", "v31", "memory", "cc");
#else
#error "kernels run on x86-64 and arm64 hosts only"
#endif
}

// Has the layout of native::BlockJob.
struct tb_job {
  tb_u32 block_index[3], block_count[3], block_size[3];
  void* const* arguments;
  void* shared;
  char* stacks;
  tb_u64 stack_bytes;
};

// Where the threads of a block, or of a warp, meet. One that has returned is no longer awaited.
struct tb_gate {
  tb_u32 awaited, arrived, round;
};

struct tb_position {
  tb_u32 index[3], rank;
};

// Started fibres form a ring. Each lives on its own stack.
struct tb_fibre {
  tb_context context;
  tb_fibre* next;
  tb_fibre* previous;
};

struct tb_block_state {
  tb_job job;
  tb_position thread;
  tb_position unstarted;
  tb_u32 threads;
  tb_u32 fibres;
  tb_u32 idle_switches;  // since a thread last arrived at a gate or returned
  void (*fibre_main)();
  tb_fibre* fibre;
  tb_context caller;
  tb_gate block_gate;
  int barrier_line;  // of the threads that have arrived there
#if TB_WARP_WIDTH > 1
  tb_gate warp_gates[TB_MAX_THREADS_PER_BLOCK / TB_WARP_WIDTH];
  tb_u32 offered[2][TB_MAX_THREADS_PER_BLOCK];
#endif
};

static thread_local tb_block_state tb_now;

static void tb_start_fibre(tb_context* from) {
  // Staggered, so that the stacks' tops do not all fall in one set of the cache.
  const tb_u32 number = tb_now.fibres++;
  char* top = tb_now.job.stacks + (number + 1) * tb_now.job.stack_bytes - number % 32 * 64;
#if defined(__x86_64__)
  top -= sizeof(void*);  // as if a call had pushed its return address
#endif
  const tb_context start{top, reinterpret_cast<void*>(tb_now.fibre_main), nullptr};
  tb_switch(from, &start);
}

static void tb_yield() {
  tb_fibre* self = tb_now.fibre;
  const tb_position thread = tb_now.thread;
  if (tb_now.unstarted.rank < tb_now.threads) {
    tb_start_fibre(&self->context);
  } else {
    const bool stuck = ++tb_now.idle_switches > tb_now.threads;
    tb_switch(&self->context, stuck ? &tb_now.caller : &self->next->context);
  }
  tb_now.fibre = self;
  tb_now.thread = thread;
}

static inline void tb_open_if_full(tb_gate& gate) {
  tb_now.idle_switches = 0;
  if (gate.arrived == 0 || gate.arrived < gate.awaited) return;
  gate.arrived = 0;
  ++gate.round;
}

static inline void tb_pass(tb_gate& gate) {
  const tb_u32 round = gate.round;
  ++gate.arrived;
  tb_open_if_full(gate);
  while (gate.round == round) tb_yield();
}

static inline void tb_pass_barrier(int line) {
  if (tb_now.block_gate.arrived > 0 && line != tb_now.barrier_line) {
    tb_switch(&tb_now.fibre->context, &tb_now.caller);
  }
  tb_now.barrier_line = line;
  tb_pass(tb_now.block_gate);
}

static inline void tb_leave(tb_gate& gate) {
  --gate.awaited;
  tb_open_if_full(gate);
}

static inline void tb_advance(tb_position& position) {
  ++position.rank;
  for (int axis = 0; axis < 3 && ++position.index[axis] == tb_now.job.block_size[axis]; ++axis) {
    position.index[axis] = 0;
  }
}

template <void (*Thread)()>
static void tb_fibre_main() {
  tb_fibre self{{}, &self, &self};
  if (tb_fibre* before = tb_now.fibre) {
    self = {{}, before->next, before};
    before->next = before->next->previous = &self;
  }
  tb_now.fibre = &self;
  while (tb_now.unstarted.rank < tb_now.threads) {
    tb_now.thread = tb_now.unstarted;
    tb_advance(tb_now.unstarted);
    Thread();
    tb_leave(tb_now.block_gate);
#if TB_WARP_WIDTH > 1
    tb_leave(tb_now.warp_gates[tb_now.thread.rank / TB_WARP_WIDTH]);
#endif
  }
  self.previous->next = self.next;
  self.next->previous = self.previous;
  tb_switch(&self.context, self.next == &self ? &tb_now.caller : &self.next->context);
  __builtin_trap();
}

// False if the threads wait for one another in a way that cannot end.
template <void (*Thread)()>
static bool tb_run_block(const tb_job* job) {
  const tb_u32 threads = job->block_size[0] * job->block_size[1] * job->block_size[2];
  tb_now.job = *job;
  tb_now.unstarted = {};
  tb_now.threads = threads;
  tb_now.fibres = tb_now.idle_switches = 0;
  tb_now.fibre_main = tb_fibre_main<Thread>;
  tb_now.fibre = nullptr;
  tb_now.block_gate = {threads, 0, 0};
#if TB_WARP_WIDTH > 1
  for (tb_u32 first = 0; first < threads; first += TB_WARP_WIDTH) {
    const tb_u32 lanes = threads - first < TB_WARP_WIDTH ? threads - first : TB_WARP_WIDTH;
    tb_now.warp_gates[first / TB_WARP_WIDTH] = {lanes, 0, 0};
  }
#endif
  tb_start_fibre(&tb_now.caller);
  return tb_now.block_gate.awaited == 0;
}
