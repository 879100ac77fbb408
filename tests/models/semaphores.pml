/* The barrier of streams: semaphores.cpp and watchdog.cpp of src/group, and QueuedCall::barrier.
 * Each inline is the function of that name, with a step for each tb_flag_step.
 *
 * Each stream works, and then passes a barrier, again and again. No host paces them, as in the
 * replays of a graph, where a parity can also follow itself. Rank 0 may die at any step, or leave
 * after any barrier.
 *
 * Checked: a stream passes a barrier only once all have done the work before it, or else a failure
 * is on record, which its rank's next check() throws. No stream waits for ever. A rank that leaves
 * after the last barrier is not blamed. The flags end as they began.
 *
 * Assumed: memory is sequentially consistent, and a stream does its steps in order. */

#define PAIRS (RANKS * RANKS)
#define between(from, to) (((PARITIES >> barrier) & 1) * PAIRS + (from) * RANKS + (to))

/* The shared memory. Semaphores::release sets all of a rank's halves, and here does so at once. */
bool has_room[2 * PAIRS] = true, is_full[2 * PAIRS];
bool released[RANKS], has_left[RANKS];
bool failed, dead;

/* For the checks alone. */
byte worked[RANKS];
bool may_leave, left_early;

#define other ((me + places) % RANKS)

inline pass(awaited, given) {
  do
  :: places < RANKS && (awaited || released[me]) ->
#ifdef BUG_SET_BEFORE_CLEAR
     given = true;
     atomic { awaited = false; places++ }
#else
     awaited = false;
     atomic { given = true; places++ }
#endif
  :: atomic { places == RANKS -> places = 1; break }
  od
}

inline signal() { pass(has_room[between(me, other)], is_full[between(me, other)]) }
inline await() { pass(is_full[between(other, me)], has_room[between(other, me)]) }

active [RANKS] proctype Stream() {
  byte me = _pid, barrier, places = 1, i;
  {
    do
    :: atomic { barrier < BARRIERS -> worked[me]++ }
       signal();
       await();
       atomic {
         for (i : 0 .. RANKS - 1) { assert(failed || worked[i] > barrier) }
         i = 0; barrier++
       }
    :: barrier == BARRIERS -> break
    :: atomic { may_leave && me == 0 && barrier < BARRIERS -> left_early = true; break }
    od;
    has_left[me] = true /* Team::leave, which has waited for the stream */
  } unless { me == 0 && dead };
  atomic { barrier = 0; places = 1 }
}

/* Semaphores::find_late. A rank that has left clears no flag, so one step serves. */
#define is_unanswered(to) (is_full[me * RANKS + to] || is_full[PAIRS + me * RANKS + to])
#ifdef BUG_NOBODY_LOOKS_FOR_LEAVERS
#define is_late(to) false
#else
#define is_late(to) (to < RANKS && has_left[to % RANKS] && is_unanswered(to % RANKS))
#endif

/* Watchdog::guard, less the rounds in which it finds nothing. */
active [RANKS] proctype Watchdog() {
  byte me = _pid - RANKS;
end:
  do
  :: atomic {
       !released[me] && !failed && (dead || is_late(0) || is_late(1) || is_late(2)) ->
       assert(dead || left_early);
#ifdef BUG_RELEASE_BEFORE_RECORD
       released[me] = true
     }
     atomic {
#endif
       failed = true
     }
  :: atomic { !released[me] && failed && !(me == 0 && dead) -> released[me] = true }
  od
}

active proctype Mishap() {
  byte i;
  if
  :: atomic { MISHAPS -> dead = true }; timeout
  :: !MISHAPS && timeout
  :: atomic { MISHAPS -> may_leave = true }; timeout
  fi;
  atomic {
    for (i : 0 .. 2 * PAIRS - 1) { assert(failed || (has_room[i] && !is_full[i])) }
    i = 0
  }
}
