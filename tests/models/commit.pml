/* One name's versions: catalog.cpp, requests.cpp, client.cpp, watcher.cpp, journal.cpp and
 * ledger.cpp of src/keeper, and staged.cpp and spares.cpp of src/snapshot. Each inline is the
 * function of that name, with a step for each write to a file and each message.
 *
 * Publishers commit, and may give up waiting. A reader opens, and somebody may remove the name.
 * The keeper, the first publisher and the reader are killed at any step.
 *
 * Checked: the numbers that clients are told only rise. A number stands for one commit, and a
 * commit has one number however often it is repeated. What was replaced or removed is never handed
 * out again, and nothing else is retired. No reader's bytes change. Every request is answered.
 *
 * Assumed: a version has one part, a record of the journal is whole or absent, and the directory's
 * lock allows one keeper at a time. An offer may arrive however late, even after its holder has
 * closed or died. */

/* A commit's id is also the index of its ledger, and of the segment if it allocates one. */
#define IDS (PUBLISHERS * COMMITS + 1)
#define WITHDRAWN 255

mtype = { current, lost, removed, publisher_ended, asked, answered };

typedef Ledger { byte version, version_id; bool retired, pinned }
typedef History { byte version, id; mtype fate }

/* What outlives a keeper. A segment holds the id of the commit that last filled it. */
History journal;
Ledger ledger[IDS];
byte segment_of[IDS], memory[IDS];
bool keeper_dead, publisher_dead, reader_dead;

/* The sockets. A client asks each new keeper again, so a request stays until it is answered. */
mtype committing[IDS], opening, removing;
byte opened;
bool abandoned[IDS], held[IDS], unoffered[IDS];

/* For the checks alone. */
byte highest, number_told[IDS];
bool gone[IDS];

/* ---- The keeper ---- */

#define is_recorded(which) (journal.id != 0 && journal.id == ledger[which].version_id)
#define may_return (journal.fate == current || journal.fate == lost)
#define awaits (journal.fate == current && installed == 0)
#define is_orphaned(id) (!PERSISTS && publisher_dead && id <= COMMITS)

inline tell(commit_id, number) {
  for (i : 1 .. IDS - 1) { assert(number_told[i] != number || i == commit_id) }
  assert(number_told[commit_id] == 0 || number_told[commit_id] == number);
  number_told[commit_id] = number; highest = (number > highest -> number : highest); i = 0
}

inline record(number, which, how) {
  atomic {
    if
    :: journal.id != 0 && number_told[journal.id] != 0 && (which != journal.id || how == removed) ->
       gone[journal.id] = true
    :: else
    fi;
    journal.version = number; journal.id = which; journal.fate = how
  }
}

inline retire(which) {
  atomic {
    assert(which != journal.id || !may_return);
    if :: ledger[which].version == 0 -> ledger[which].version = WITHDRAWN :: else fi
  }
  ledger[which].retired = true
}

inline retire_installed() {
  if
  :: installed != 0 -> retire(installed); installed = 0
  :: else
  fi
}

inline find() {
  if
  :: installed != 0 && is_orphaned(installed) ->
     record(journal.version, journal.id, publisher_ended); /* Catalog::end */
     retire_installed()
  :: else
  fi
}

inline install() {
#ifdef BUG_LEDGER_BEFORE_JOURNAL
  ledger[part].version = number;
#endif
  record(number, part, current);
  retire_installed();
  atomic { installed = part; ledger[part].version = number; number = 0 }
}

inline admit() {
  find();
  atomic { number = journal.version + 1; ledger[part].version_id = part }
  install()
}

inline restore() {
  if
  :: ledger[part].retired
#ifdef BUG_ANY_OFFER_IS_TAKEN
  :: !ledger[part].retired && ledger[part].version != 0 && may_return ->
#else
  :: !ledger[part].retired && is_recorded(part) && may_return ->
#endif
     ledger[part].version = journal.version;
     if /* bring_back */
     :: installed == 0 -> number = journal.version; install()
     :: else
     fi;
     find()
  :: else -> retire(part)
  fi
}

inline commit() {
#ifndef BUG_REPEATS_ARE_NEW
  if :: is_recorded(part) -> ledger[part].version = journal.version :: else fi;
  if :: ledger[part].version == 0 -> admit() :: else -> restore() fi;
#else
  admit();
#endif
  atomic {
    if
    :: ledger[part].version == WITHDRAWN -> assert(abandoned[part])
    :: else ->
       assert(journal.version >= ledger[part].version);
       tell(part, ledger[part].version)
    fi;
    committing[part] = answered; part = 0
  }
}

inline answer_open() {
  find();
  if
  :: installed != 0 -> /* hand_over */
#ifndef BUG_READER_PINS_FOR_ITSELF
     ledger[installed].pinned = true;
#endif
     atomic {
       assert(!gone[installed] && !ledger[installed].retired);
       assert(journal.version >= highest);
       tell(installed, journal.version);
       opened = installed; opening = answered
     }
  :: else -> opening = answered
  fi
}

inline answer_remove() {
  find();
  if
  :: installed != 0 || may_return ->
#ifndef BUG_REMOVAL_NOT_RECORDED
     record(journal.version, 0, removed);
#endif
     atomic { gone[installed] = installed != 0 }
     retire_installed()
  :: else
  fi;
  removing = answered
}

#define pick(condition) \
  atomic { \
    if \
    :: condition(1) -> part = 1 \
    :: condition(2) -> part = 2 \
    :: IDS > 3 && condition(3 % IDS) -> part = 3 \
    :: IDS > 4 && condition(4 % IDS) -> part = 4 \
    fi \
  }
#define is_committing(id) (committing[id] == asked)
#define is_offered(id) unoffered[id]

active proctype Keeper() {
  byte installed, part, number, i;
end_starting:
  do
  :: {
end_idle:
       do
       :: pick(is_committing); commit()
       :: atomic { pick(is_offered); unoffered[part] = false }; restore(); part = 0
       :: opening == asked && !awaits -> answer_open()
       :: removing == asked && !awaits -> answer_remove()
       :: awaits -> record(journal.version, journal.id, lost) /* end_grace */
       od
     } unless {
       atomic { /* The next one starts, and Watcher::connect offers it all that is held. */
         keeper_dead -> keeper_dead = false;
         for (i : 1 .. IDS - 1) {
           unoffered[i] = held[i];
           /* A reply that has not been read may never have been sent. */
           committing[i] = (committing[i] == answered && !held[i] -> asked : committing[i]);
           ledger[i].pinned = ledger[i].pinned && opened == i
         }
         installed = 0; part = 0; number = 0; i = 0
       }
     }
  od
}

/* ---- The clients ---- */

inline add_holding(which) { held[which] = true; unoffered[which] = true }

/* Spares::take */
inline take() {
  for (i : first .. id - 1) {
    if
#ifdef BUG_PIN_ASKED_FIRST
    :: is_spare[i] && !ledger[i].pinned ->
       if
       :: ledger[i].retired -> is_spare[i] = false; segment_of[id] = segment_of[i]
#else
    :: is_spare[i] && ledger[i].retired ->
       if
       :: !ledger[i].pinned -> atomic { is_spare[i] = false; segment_of[id] = segment_of[i] }
#endif
       :: else
       fi
    :: else
    fi
  }
}

active [PUBLISHERS] proctype Publisher() {
  byte first = (_pid - 1) * COMMITS + 1;
  byte id = first, i;
  bool is_spare[IDS];
  {
    do
    :: atomic { id < first + COMMITS -> segment_of[id] = id }
       take();
       atomic { memory[segment_of[id]] = id; i = 0 }
       committing[id] = asked;
       if /* Client::commit, and then Spares::add */
       :: atomic { committing[id] == answered -> add_holding(id); is_spare[id] = true; id++ }
       :: atomic { GIVES_UP && id == 1 -> abandoned[id] = true; add_holding(id); id++ }
       fi
    :: id == first + COMMITS -> break
    od
  } unless { publisher_dead && first == 1 };
  atomic { for (i : 0 .. IDS - 1) { is_spare[i] = false }; id = 0; i = 0 }
}

active proctype Reader() {
  byte opens;
  do
  :: atomic { opens < OPENS -> opens++; opening = asked }
     opening == answered;
     {
       if
       :: opened != 0 ->
#ifdef BUG_READER_PINS_FOR_ITSELF
          ledger[opened].pinned = true;
#endif
          atomic { add_holding(opened) }
          /* Whatever overwrote the memory since the reply is still there. */
          assert(memory[segment_of[opened]] == opened)
       :: else
       fi
     } unless { atomic { reader_dead -> reader_dead = false } };
     /* Closed or killed, it leaves no pin, even one that was still in its socket. */
     atomic { ledger[opened].pinned = false; opened = 0; opening = 0 }
  :: opens == OPENS -> break
  od
}

active proctype Remover() {
  removing = (REMOVES -> asked : answered);
  removing == answered
}

active proctype Killer() {
  byte kills;
end:
  do
  :: atomic { kills < KILLS && !keeper_dead -> kills++; keeper_dead = true }
  :: atomic { kills < KILLS && !publisher_dead -> kills++; publisher_dead = true }
  :: atomic { kills < KILLS && opening != 0 -> kills++; reader_dead = true }
  od
}
