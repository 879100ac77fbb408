// The kernels of the tests of device/group.cuh, in the dialect, for sim, CUDA and HIP alike.
#include <tensorbus/device/group.cuh>

namespace gpu = tensorbus::gpu;

// Counts the threads whose call gave true.
#define RUN(...)                                \
  TB_SHARED gpu::Context context;               \
  context.create(team);                         \
  if (__VA_ARGS__) tb_atomic_add(successes, 1); \
  context.destroy()

TB_KERNEL(queries, gpu::Team team, int* successes, gpu::Team other, int* answers, int* mailbox) {
  const auto ask = [&](gpu::Context& context) {
    const int rank = static_cast<int>(tb_thread_rank());
    if (rank == 0) answers[0] = context.rank(), answers[1] = context.size();
    if (rank <= context.size()) answers[2 + rank] = gpu::translate(team, rank, other);
    if (rank < context.size())
      *gpu::peer(context, mailbox + team.rank, rank) = 100 * team.rank + rank;
    return gpu::barrier(context) && context.ok();
  };
  RUN(ask(context));
}

/// Each move is three numbers: where to, where from, and how many bytes.
template <class Scope>
TB_FUNCTION bool move_all(gpu::Context& context, bool puts, tb_u8* to, const tb_u8* from,
                          const int* moves, int count, tb_u32 width) {
  const int next = (context.rank() + 1) % context.size();
  const int scopes = (tb_block_threads() + width - 1) / width;
  bool ok = true;
  for (int index = tb_thread_rank() / width; index < count; index += scopes) {
    const int* move = moves + 3 * index;
    ok &= puts ? gpu::put<Scope>(context, to + move[0], from + move[1], move[2], next)
               : gpu::get<Scope>(context, to + move[0], from + move[1], move[2], next);
  }
  gpu::quiet<Scope>(context);
  return gpu::barrier(context) && ok;
}

TB_KERNEL(transfers, gpu::Team team, int* successes, int scope, bool puts, tb_u8* to,
          const tb_u8* from, const int* moves, int count) {
  RUN(scope == 0   ? move_all<gpu::Thread>(context, puts, to, from, moves, count, 1)
      : scope == 1 ? move_all<gpu::Warp>(context, puts, to, from, moves, count, TB_WARP_WIDTH)
                   : move_all<gpu::Block>(context, puts, to, from, moves, count, 1024));
}

/// Every thread of every rank updates each of rank 0's words with its own operand.
template <class T, bool is_integer>
TB_FUNCTION bool update_all(gpu::Context& context, T* words, const T* operands, T* earlier) {
  using Op = gpu::AtomicOp;
  const T operand = operands[tb_thread_rank()];
  T* const mine = earlier + 2 * tb_thread_rank();
  mine[0] = gpu::atomic<Op::add>(context, words, 1, 0).value;
  mine[1] = gpu::atomic<Op::exchange>(context, words + 1, operand, 0).value;
  bool ok = gpu::atomic<Op::min>(context, words + 2, operand, 0).ok;
  ok &= gpu::atomic<Op::max>(context, words + 3, operand, 0).ok;
  for (gpu::Fetched<T> seen = gpu::atomic_load(context, words + 4, 0); (ok &= seen.ok);) {
    const T expected = seen.value;
    seen = gpu::compare_exchange(context, words + 4, expected, expected + operand, 0);
    if (seen.value == expected) break;
  }
  if constexpr (is_integer) {
    ok &= gpu::atomic<Op::bitwise_and>(context, words + 5, operand, 0).ok;
    ok &= gpu::atomic<Op::bitwise_or>(context, words + 6, operand, 0).ok;
    ok &= gpu::atomic<Op::bitwise_xor>(context, words + 7, operand, 0).ok;
  }
  return gpu::barrier(context) && ok;
}

#define ATOMICS(name, T, is_integer)                                                     \
  TB_KERNEL(atomics_##name, gpu::Team team, int* successes, T* words, const T* operands, \
            T* earlier) {                                                                \
    RUN(update_all<T, is_integer>(context, words, operands, earlier));                   \
  }
ATOMICS(int32, tb_i32, true)
ATOMICS(uint64, tb_u64, true)
ATOMICS(float32, tb_f32, false)
ATOMICS(float64, tb_f64, false)

/// Each round, a rank adds 1 to a message and hands it on, in one of four ways.
TB_FUNCTION bool relay(gpu::Context& context, int* messages, tb_i64* signals, int length,
                       int rounds) {
  const int next = (context.rank() + 1) % context.size();
  const int previous = (context.rank() + context.size() - 1) % context.size();
  for (int round = 0; round < rounds; ++round) {
    int* const from = messages + round * length;
    int* const to = from + length;
    tb_i64* const signal = signals + round;
    for (int at = tb_thread_rank(); at < length; at += tb_block_threads()) ++from[at];
    tb_barrier();
    if (round % 4 == 0) {
      gpu::put_signal<gpu::Block>(context, to, from, length, gpu::set_to(signal, length), next);
    } else if (round % 4 == 1 && tb_thread_rank() < TB_WARP_WIDTH) {
      gpu::put_signal<gpu::Warp>(context, to, from, length, gpu::add_to(signal, length), next);
    } else if (round % 4 == 2) {
      for (int at = tb_thread_rank(); at < length; at += tb_block_threads()) {
        gpu::put_signal(context, to + at, from + at, 1, gpu::add_to(signal, 1), next);
      }
    } else if (round % 4 == 3) {
      gpu::put<gpu::Block>(context, to, from, length, next);
      gpu::fence<gpu::Block>(context);
      if (tb_thread_rank() == 0) gpu::atomic<gpu::AtomicOp::add>(context, signal, length, next);
    }
    if (!gpu::wait_until<gpu::Block>(context, signal, gpu::Compare::equal, length, previous)) {
      return false;
    }
  }
  return true;
}

TB_KERNEL(relays, gpu::Team team, int* successes, int* messages, tb_i64* signals, int length,
          int rounds) {
  RUN(relay(context, messages, signals, length, rounds));
}

TB_KERNEL(tests, gpu::Team team, int* successes, const int* signal, int compare, int value) {
  RUN(gpu::test(context, signal, static_cast<gpu::Compare>(compare), value));
}

TB_KERNEL(waits, gpu::Team team, int* successes, const int* signal, int source) {
  RUN(gpu::wait_until(context, signal, gpu::Compare::greater, 0, source));
}

TB_KERNEL(barriers, gpu::Team team, int* successes) { RUN(gpu::barrier(context)); }

TB_KERNEL(broadcasts, gpu::Team team, int* successes, tb_u8* elements, tb_i64 count, int root) {
  RUN(gpu::broadcast(context, elements, count, root));
}

TB_KERNEL(gathers, gpu::Team team, int* successes, tb_u8* to, const tb_u8* from, tb_i64 count) {
  RUN(gpu::all_gather(context, to, from, count));
}

TB_KERNEL(exchanges, gpu::Team team, int* successes, tb_u8* to, const tb_u8* from, tb_i64 count) {
  RUN(gpu::all_to_all(context, to, from, count));
}

TB_KERNEL(puts_one, gpu::Team team, int* successes, tb_u8* to, const tb_u8* from, tb_i64 count,
          int rank) {
  RUN(gpu::put<gpu::Block>(context, to, from, count, rank));
}

TB_KERNEL(adds_one, gpu::Team team, int* successes, void* target, int rank) {
  RUN(gpu::atomic<gpu::AtomicOp::add>(context, static_cast<int*>(target), 1, rank).ok);
}

/// Collectives back to back on the same two buffers, so that one which ran ahead would show.
TB_FUNCTION bool churn(gpu::Context& context, tb_u32* one, tb_u32* other, int count, int rounds) {
  const int length = count * context.size();
  bool ok = true;
  for (int round = 0; round < rounds; ++round) {
    ok &= gpu::all_to_all(context, other, one, count);
    for (int at = tb_thread_rank(); at < length; at += tb_block_threads()) {
      one[at] = 3 * other[at] + 1;
    }
    if (round % 3 == 0) ok &= gpu::barrier(context);
    ok &= gpu::all_reduce<gpu::ReduceOp::bitwise_xor>(context, one, one, count);
  }
  return ok;
}

TB_KERNEL(churns, gpu::Team team, int* successes, tb_u32* one, tb_u32* other, int count,
          int rounds) {
  RUN(churn(context, one, other, count, rounds));
}

// The op is chosen as the kernel runs, because each is slow to compile.
#define REDUCTION(name, T)                                                                        \
  TB_KERNEL(reduce_##name, gpu::Team team, int* successes, void* to, const void* from, int count, \
            int op) {                                                                             \
    using gpu::detail::address_of;                                                                \
    RUN(gpu::detail::Reduction<T>{context.meeting, address_of(to), address_of(from),              \
                                  static_cast<gpu::ReduceOp>(op)}                                 \
            .run(count));                                                                         \
  }
REDUCTION(int8, tb_i8)
REDUCTION(uint32, tb_u32)
REDUCTION(int64, tb_i64)
REDUCTION(float16, tb_f16)
REDUCTION(bfloat16, tb_bf16)
REDUCTION(float32, tb_f32)
REDUCTION(float64, tb_f64)

/// Rank 1 stalls inside an all-reduce until rank 0 has given up on it, and then tries to end it.
TB_FUNCTION bool straggle(gpu::Context& context, tb_u32* words) {
  namespace detail = gpu::detail;
  tb_u32* const flag = gpu::peer(context, words + 1, 1);
  if (context.rank() == 0) {
    const bool ok = gpu::all_reduce(context, words, words, 1);
    detail::store(flag, 1U);
    return ok;
  }
  const detail::Range range = detail::range_of(words, 1);
  const detail::Call call{detail::Collective::all_reduce, detail::type_code<tb_u32>, 0, range,
                          range};
  if (!context.meeting.enter(call, [] { return true; })) return false;
  const tb_u64 limit = detail::nanoseconds() + context.meeting.team.timeout_nanoseconds;
  while (detail::load_acquire(flag, false) == 0 && detail::nanoseconds() < limit) detail::rest();
  return context.meeting.meet_again();
}

TB_KERNEL(straggles, gpu::Team team, int* successes, tb_u32* words) {
  RUN(straggle(context, words));
}
