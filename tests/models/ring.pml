/* A channel's ring: kernels/ring.h, and ring.cpp, sender.cpp, receiver.cpp and seat.cpp of
 * src/channel. Each inline is the function of that name, with a step for each shared access.
 *
 * Checked: a reader gets every announced message, in order, and is told of each drop. A message
 * stays whole while it is held. Nobody sleeps for ever, which Spin calls an invalid end state. All
 * that holds if the writer, or a reader whose index another then takes, is killed at any step.
 *
 * Assumed: memory is sequentially consistent, as an exchange or a full fence follows each store of
 * a handshake. Sizes count lines of 64 bytes, and a message of none lies in its slot. The host
 * sends, from one thread, and nobody has a timeout. Without SLEEPS, both sides only spin. */

#define SLOTS 2
#define AREA 3

typedef Slot { byte ticket, sequence, dropped, position, lines, payload }

/* The shared memory. Each line of message n holds its sequence + 1. */
Slot slot[SLOTS];
byte area[AREA];
byte consumed[READERS];
bool sleeps[READERS];
bool a_reader_sleeps, writer_sleeps, closed;

/* The kernel. */
bool doorbell[READERS];
bool in_futex, writer_dead, reader_dead;
/* The writer's sleep is bounded, but only a kill excuses its running into that bound. */
bool may_lapse;

/* For the checks alone. */
byte announced;

/* ---- The writer ---- */

#define tail (AREA - position % AREA)
#define start (lines <= tail -> position : position + tail)
#ifdef BUG_SKIPPED_TAIL_IS_FREE
#define fits (written < written_limit && (lines == 0 || position + lines <= position_limit))
#else
#define fits (written < written_limit && (lines == 0 || start + lines <= position_limit))
#endif
#define own_slot slot[written % SLOTS]

inline look_for_room() {
  atomic { oldest = written; i = 0 }
  do
  :: atomic { i < READERS -> oldest = (consumed[i] < oldest -> consumed[i] : oldest); i++ }
  :: atomic { /* tb_ring_learn */
       i == READERS ->
       if
       :: oldest == written -> position = start; position_limit = position + AREA
       :: else -> position_limit = slot[oldest % SLOTS].position + AREA
       fi;
       written_limit = oldest + SLOTS; oldest = 0; i = 0
     }
     break
  od
}

inline rewind_if_empty() {
  look_for_room();
  atomic {
    if
    :: position % AREA != 0 && written_limit == written + SLOTS ->
       position = position + tail; position_limit = position + AREA
    :: else
    fi
  }
}

inline futex_wait() {
  in_futex = writer_sleeps;
  if
  :: !in_futex
#ifndef BUG_UNBOUNDED_SLEEP
  :: atomic { timeout && may_lapse -> may_lapse = false; in_futex = false }
#endif
  fi
}

inline wait_for_room() {
  look_for_room();
  do
  :: DROPS || fits -> break
#if SLEEPS
  :: atomic { !DROPS && !fits -> writer_sleeps = true }
     look_for_room();
     if
     :: fits -> break
     :: else -> futex_wait()
     fi
#else
  :: else -> look_for_room()
#endif
  od
}

inline publish_ticket() { atomic { own_slot.ticket = written + 1; written++; announced = written } }

inline announce() {
#if !SLEEPS
  publish_ticket()
#else
  if
  :: publish_ticket();
     atomic { someone_sleeps = a_reader_sleeps; a_reader_sleeps = false }
#ifdef BUG_LOAD_FOR_EXCHANGE
  /* An exchange empties the store buffer. A load does not, so the ticket may land after it. */
  :: !a_reader_sleeps -> publish_ticket()
#endif
  fi;
  do /* wake_readers */
  :: someone_sleeps && i < READERS ->
     if
     :: atomic { sleeps[i] -> sleeps[i] = false }; atomic { doorbell[i] = true; i++ }
     :: atomic { !sleeps[i] -> i++ }
     fi
  :: atomic { !someone_sleeps || i == READERS -> someone_sleeps = false; i = 0; break }
  od
#endif
}

inline fill() {
  atomic {
    if
    :: lines == 0 -> own_slot.payload = written + dropped + 1
    :: else -> for (i : 0 .. lines - 1) { area[start % AREA + i] = written + dropped + 1 }
    fi;
    i = 0
  }
}

inline commit() {
  atomic { /* tb_ring_advance */
    own_slot.sequence = written + dropped; own_slot.dropped = unreported;
    own_slot.position = start; own_slot.lines = lines;
    position = start + lines; unreported = 0; lines = 0
  }
  announce()
}

inline end() {
  closed = true;
  for (i : 0 .. READERS - 1) { doorbell[i] = true }
}

active proctype Writer() {
  byte written, position, dropped, unreported, written_limit, position_limit;
  byte lines, oldest, i;
  bool someone_sleeps;
  {
    do
    :: atomic { written + dropped < MESSAGES -> select (lines : 0 .. LONGEST) }
       if /* Turn::claim */
       :: REWINDS -> rewind_if_empty(); if :: !fits -> wait_for_room() :: else fi
       :: !fits -> wait_for_room()
       :: fits
       fi;
       if
       :: atomic { fits -> fill() }; commit()
       :: atomic { !fits -> dropped++; unreported++; lines = 0 } /* tb_ring_drop */
       fi
    :: written + dropped == MESSAGES -> break
    od;
    if /* The end rings every doorbell, which would hide a lost wake-up. So it may wait. */
    :: SLEEPS -> consumed[0] == written && consumed[READERS - 1] == written
    :: true
    fi;
    end()
  } unless { writer_dead };
  atomic {
    written = 0; position = 0; dropped = 0; unreported = 0; written_limit = 0; position_limit = 0;
    lines = 0; oldest = 0; i = 0; someone_sleeps = false
  }
}

/* ---- A reader ---- */

#define has_message (slot[next % SLOTS].ticket == next + 1)
#define has_ended (closed || writer_dead)
#define holds_none (consumed[me] == next)

inline wake_writer() {
  if
  :: writer_sleeps -> writer_sleeps = false; in_futex = false
  :: else
  fi
}

inline arm() {
  doorbell[me] = false;
#ifdef BUG_FLAGS_IN_THE_OTHER_ORDER
  a_reader_sleeps = true; sleeps[me] = true
#else
  sleeps[me] = true; a_reader_sleeps = true
#endif
}

inline wait() {
#if !SLEEPS
  has_message || has_ended;
#endif
  do
  ::
#ifdef BUG_END_ASKED_LAST
     if :: has_message -> break :: else fi;
     ended = has_ended;
#else
     ended = has_ended;
     if :: atomic { has_message -> ended = false; break } :: else fi;
#endif
     if :: ended -> break :: else -> arm() fi;
     if
     :: !has_message -> if :: !has_ended -> doorbell[me] :: else fi
     :: else
     fi
  od
}

inline check_whole(s) {
  if
  :: lines[s] == 0 -> is_whole = slot[s].payload == stamp[s]
  :: else ->
     is_whole = true;
     for (i : 0 .. lines[s] - 1) { is_whole = is_whole && area[offset[s] + i] == stamp[s] }
  fi;
  assert(is_whole);
  is_whole = false; i = 0
}

inline take() {
  atomic {
    s = next % SLOTS;
    assert(last == 0 || slot[s].sequence == last + slot[s].dropped);
    assert(DROPS || slot[s].sequence == next);
    stamp[s] = slot[s].sequence + 1; offset[s] = slot[s].position % AREA; lines[s] = slot[s].lines;
    check_whole(s);
    last = stamp[s]; next++; s = 0
  }
}

/* Seat::release. Whatever overwrote the message while it was held is still there. */
inline release(message) {
  atomic {
    s = (message) % SLOTS;
    check_whole(s);
    stamp[s] = 0; offset[s] = 0; lines[s] = 0;
    if
    :: message != consumed[me] -> early[s] = true
    :: else ->
       rose = true;
       do
       :: consumed[me]++;
          if :: early[consumed[me] % SLOTS] -> early[consumed[me] % SLOTS] = false :: else -> break fi
       od
    fi;
    s = 0
  }
  if
  :: atomic { rose -> rose = false }; wake_writer()
  :: else
  fi
}

active [READERS] proctype Reader() {
  byte me = _pid - 1, next, last, s, i;
  /* By slot, its copy of the header of each message that it holds. */
  byte stamp[SLOTS], offset[SLOTS], lines[SLOTS];
  bool early[SLOTS];
  bool ended, rose, is_whole;
  do
  :: {
       next = consumed[me]; /* Seat::Seat */
       wake_writer();
       do /* One that waited while it held a message could be what keeps the writer waiting. */
       :: holds_none -> wait(); if :: ended -> break :: atomic { !ended -> take() } fi
       :: atomic { HOLDS && !holds_none && has_message -> take() }
       :: !holds_none -> release(consumed[me])
       :: next - consumed[me] == 2 && stamp[(next - 1) % SLOTS] != 0 -> release(next - 1)
       od;
       assert(next == announced);
       break
     } unless {
       atomic { /* The kernel frees the seat's lock, and another process takes it. */
         reader_dead && me == 0 -> reader_dead = false;
         for (i : 0 .. SLOTS - 1) { stamp[i] = 0; offset[i] = 0; lines[i] = 0; early[i] = false }
         next = 0; last = 0; i = 0; ended = false; rose = false
       }
     }
  od
}

/* It can always move, so only a search without KILLS shows a hang that no kill has caused. */
active proctype Killer() {
  byte i;
end_unkilled:
  if
  :: atomic { KILLS -> writer_dead = true }
#ifndef BUG_NO_SENTINEL
     for (i : 0 .. READERS - 1) { doorbell[i] = true } /* Receiver::sentinel_round */
#endif
  :: atomic { KILLS -> reader_dead = true; may_lapse = true }
  fi;
end_killed:
  false
}
