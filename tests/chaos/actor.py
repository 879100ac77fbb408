"""The life of a process that plays a role, and of its forks."""

import enum
import faulthandler
import os
import random
import select
import signal
import threading
import time
import traceback
import warnings

import tensorbus as tb

from .stage import compare

FORK_SIGNAL, TRACE_SIGNAL = signal.SIGUSR1, signal.SIGUSR2


class Order(enum.IntEnum):
    """An order's word also has a serial number, so that an old answer is not taken for a new."""

    WORK, SYNCHRONIZE, REST, TIDY, MEASURE, EXIT = range(6)


def report(pipe, kind, text=""):
    """One write, which is short enough to be atomic."""
    line = f"{kind} {os.getpid()} {text[-3000:]!a}"[: select.PIPE_BUF - 1]
    os.write(pipe, f"{line}\n".encode())


def live(pipe, who, function):
    """Ends the process, which must never return into the director's code."""
    try:
        function()
        os._exit(0)
    except BaseException:
        report(pipe, "failure", f"{traceback.format_exc()}in {who}")
    finally:
        os._exit(1)


def play(role, pipe, director):
    faulthandler.enable()
    faulthandler.register(TRACE_SIGNAL)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    warnings.filterwarnings("ignore", ".*fork", DeprecationWarning)
    os.nice(5)  # So that the director is not kept waiting.
    try:
        role.start()
        threading.Thread(target=fork_on_request, args=(role, pipe), daemon=True).start()
        while os.getppid() == director and follow_order(role):
            pass
    finally:
        role.synchronize()


def follow_order(role):
    word = role.own.order
    order = word % len(Order)
    if order == Order.WORK:
        role.step()
        if 0 < role.own.goal <= role.own.progress:
            time.sleep(0.01)  # The cores are for those whom the director still waits for.
    elif role.own.obeyed == word:
        time.sleep(0.002)
    else:
        obey(role, order)
        role.own.obeyed = word
    return order != Order.EXIT


def obey(role, order):
    role.synchronize()
    if order == Order.REST:
        role.rest()
    elif order == Order.TIDY:
        role.tidy()
    elif order == Order.MEASURE and role.device != "cpu":
        role.own.free_bytes = tb.device(role.device).free_bytes()
    elif order == Order.EXIT:
        role.bus.close()


def fork_on_request(role, pipe):
    """On a thread of its own, so that the fork finds the actor anywhere inside the library."""
    while signal.sigwait([FORK_SIGNAL]):
        if between := os.fork():
            os.waitpid(between, 0)
        elif os.fork():
            os._exit(0)  # The director adopts the orphan, and may then kill it and see it end.
        else:
            live(pipe, f"a fork of {role}", lambda: be_a_fork(role, pipe))


def be_a_fork(role, pipe):
    """It uses the inherited Bus, and stays a while, perhaps for longer than its parent."""
    report(pipe, "fork")
    sealed = role.stage.sealed
    for view in sealed.views(sealed.open(role.bus, timeout=None)):
        compare(*view)
    role.bus.close()
    time.sleep(random.Random(os.getpid()).uniform(0, 0.2))
    role.check_inheritance()
