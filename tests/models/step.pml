/* The steps of a collective: call.cpp, waiter.cpp, roster.cpp and team.cpp of src/group, and
 * src/sync/bell.hpp. Each inline is the function of that name, with a step for each shared access.
 *
 * In each call, ranks open with a signature and a note, read each other's tensors, and release
 * them. Rank 0 may instead decline the call, or make another one. It may also die, exit or time out
 * at any step, and every rank leaves after its last call.
 *
 * Checked: two slots are enough, so a rank reads only what was posted for its step. A call that
 * returns has read the right tensors. Nobody waits for ever. A rank is blamed only for a step that
 * it never posted, or for its death.
 *
 * Assumed: memory is sequentially consistent, except that any ring of the bell may be missed, as it
 * takes no fence. The ranks are on one host. Without SLEEPS they only poll, and nobody rings. */

mtype = { died, left, timed_out, closed, ended, usual, other, decline };

typedef Slot { byte step, note; mtype signature }

/* The shared memory. */
Slot slots[2 * RANKS];
bool has_closed_team[RANKS];
mtype life[RANKS]; /* 0 while it is alive */
mtype failure;
bool armed;
/* Holds the call's number during a call, and is its owner's to overwrite at other times. */
byte tensor[RANKS];

/* The kernel, with a bit for each rank. A sleep is bounded, but a look that follows no news would
 * only repeat the last, so that is when the model lets a rank sleep on. */
byte in_futex, news;
bool may_time_out;

#define EVERYONE ((1 << RANKS) - 1)
#define OWN (1 << me)
#ifdef BUG_ONE_SLOT
#define slot(rank, number) slots[2 * (rank)]
#else
#define slot(rank, number) slots[2 * (rank) + (number) % 2]
#endif
#define after(places) ((me + places) % RANKS)
#define has_posted(rank) (slot(rank, step).step >= step)
#define has_left(rank) (has_closed_team[rank] || life[rank] == closed)

inline ring() { atomic { if :: armed -> armed = false; in_futex = 0 :: true fi } }

inline sleep() {
#if SLEEPS
  in_futex = in_futex | (armed -> OWN : 0);
#endif
#if !SLEEPS
  (news & OWN) != 0
#elif defined BUG_BELL_IS_TRUSTED
  (in_futex & OWN) == 0
#else
  atomic { (in_futex & OWN) == 0 || (news & OWN) != 0 -> in_futex = in_futex & ~OWN }
#endif
}

inline raise(cause) {
  atomic {
    failure = (failure == 0 -> cause : failure); /* keep_first */
    news = EVERYONE;
    goto thrown
  }
}

/* The `ready` of await_posts. */
inline look() {
  do
  :: atomic { places < RANKS && has_posted(after(places)) -> places++ }
  :: places == RANKS || !has_posted(after(places)) -> break
  od
}

inline find_failure() {
  atomic { news = news & ~OWN; i = 1 }
  do /* first_late */
  :: atomic { i < RANKS && !has_left(after(i)) -> i++ }
  :: atomic { i < RANKS && has_left(after(i)) } /* It posts no more, so one step serves. */
     atomic {
#ifdef BUG_ANY_LEAVER_IS_BLAMED
       found = left; blamed = after(i); break
#else
       if :: has_posted(after(i)) -> i++ :: else -> found = left; blamed = after(i); break fi
#endif
     }
  :: i == RANKS -> break
  od;
  atomic {
    found = (failure != 0 -> failure : (life[0] == ended -> died : found));
    blamed = (failure != 0 || found != left -> RANKS : blamed);
    i = 0
  }
}

/* With Waiter::wait_long. */
inline await_posts() {
  do
  :: look();
     if :: places == RANKS -> break :: atomic { places < RANKS -> armed = SLEEPS } fi;
     find_failure();
     look();
     if
     :: places == RANKS -> break
     :: places < RANKS && found != 0 ->
        assert(blamed == RANKS || !has_posted(blamed));
        raise(found)
     :: places < RANKS && found == 0 && me == 0 && may_time_out -> raise(timed_out)
     :: places < RANKS && found == 0 -> sleep()
     fi
  od;
  atomic { places = 1; found = 0; blamed = 0; ring() }
}

inline post() { atomic { step++; slot(me, step).step = step; news = EVERYONE } }

inline open() {
  atomic { slot(me, step + 1).signature = signature; slot(me, step + 1).note = step + 1 }
  post();
  await_posts();
  atomic { agreed = true; i = 1 }
  do
  :: atomic {
       i < RANKS ->
       assert(slot(after(i), step).note == step);
       agreed = agreed && slot(after(i), step).signature == signature; i++
     }
  :: atomic { i == RANKS -> i = 0; break }
  od
}

inline release() {
#ifndef BUG_RELEASE_WITHOUT_CHECK
  if :: failure != 0 -> goto thrown :: else fi;
#endif
  post();
  await_posts()
}

inline give_up() {
  atomic { slot(me, step + 1).signature = decline; slot(me, step + 1).note = step + 1 }
  post();
#ifndef BUG_DECLINER_RUNS_ON
  ahead = true;
#endif
  ring()
}

inline collective() {
  tensor[me] = call;
  open();
  if
  :: agreed ->
     atomic {
       read_right = true;
       for (i : 0 .. RANKS - 1) { read_right = read_right && tensor[i] == call }
       i = 0; agreed = false
     }
     release();
     atomic { assert(read_right); read_right = false }
  :: else /* explain_disagreement */
  fi;
  tensor[me] = 0
}

active [RANKS] proctype Rank() {
  byte me = _pid, call, step, places = 1, blamed, i;
  mtype signature, found;
  bool ahead, agreed, read_right;
  {
    do
    :: atomic { call < CALLS && failure == 0 -> call++ } /* run_collective */
       if
       :: ahead -> await_posts(); ahead = false
       :: else
       fi;
       if
       :: signature = usual; collective()
       :: atomic { me == 0 && STRAYS -> signature = other }; collective()
       :: me == 0 && STRAYS -> give_up()
       fi
    :: call == CALLS || failure != 0 -> break
    od;
thrown:
    atomic {
      assert(failure == 0 || life[0] != 0 || may_time_out);
      tensor[me] = 0;
      call = 0; step = 0; places = 1; blamed = 0; signature = 0; found = 0;
      ahead = false; read_right = false
    }
    atomic { has_closed_team[me] = true; news = EVERYONE } /* Team::leave */
    ring()
  } unless { life[me] != 0 };
  atomic {
    call = 0; step = 0; places = 1; blamed = 0; i = 0; signature = 0; found = 0;
    ahead = false; agreed = false; read_right = false
  }
}

/* It can always move, so only a search without MISHAPS shows a hang that none has caused. */
active proctype Mishap() {
end_spared:
  if
  :: atomic { MISHAPS -> life[0] = ended; news = EVERYONE }
  :: atomic { MISHAPS -> life[0] = closed; news = EVERYONE } /* vacate_all */
  :: atomic { MISHAPS -> may_time_out = true; news = EVERYONE }
  fi;
end_struck:
  false
}
