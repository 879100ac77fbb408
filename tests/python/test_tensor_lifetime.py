"""Deleters, threads, signals and the end of the interpreter."""

import signal
import sys
import weakref

import numpy as np
import pytest

import tensorbus as tb
from support import PATIENCE, eventually, python_process, run_python

MEMORY = np.arange(8, dtype=np.uint8)
ADDRESS = MEMORY.ctypes.data


def test_a_deleter_runs_once_when_the_last_view_anywhere_goes():
    calls = []
    tensor = tb.from_blob(ADDRESS, 8, "uint8", deleter=calls.append)
    holders = [tensor[2:], np.from_dlpack(tensor), np.asarray(tensor), tensor.__dlpack__()]
    del tensor
    while holders:
        assert calls == []
        holders.pop(0)
    assert calls == [ADDRESS]


@pytest.mark.parametrize(
    "wrong", [{"shape": -1}, {"shape": "8"}, {"dtype": "x"}, {"strides": (1, 1)}, {"layout": "NC"}]
)
def test_a_deleter_runs_once_when_from_blob_fails(wrong):
    calls = []
    with pytest.raises(tb.InvalidArgument):
        tb.from_blob(ADDRESS, **{"shape": 8, "dtype": "uint8", **wrong}, deleter=calls.append)
    assert calls == [ADDRESS]


def test_a_deleter_s_own_error_is_reported_and_hides_no_other(monkeypatch):
    reported = []
    monkeypatch.setattr(sys, "unraisablehook", lambda report: reported.append(report.exc_type))
    with pytest.raises(IndexError):
        tb.from_blob(ADDRESS, 8, "uint8", deleter=lambda _: 1 / 0)[8]
    assert reported == [ZeroDivisionError]


def test_a_tensor_keeps_its_source_and_then_lets_go():
    source = np.arange(4)
    watch = weakref.ref(source)
    view = tb.as_tensor(source)[1:]
    del source
    assert watch() is not None and np.asarray(view).tolist() == [1, 2, 3]
    del view
    assert watch() is None


def test_a_publish_that_copies_does_not_keep_its_source(bus):
    source = np.arange(4)
    watch = weakref.ref(source)
    bus.publish("m", {"w": source})
    del source
    eventually(lambda: watch() is None)


def test_shared_foreign_memory_is_kept_until_its_name_goes(bus, sim):
    calls = []
    address = sim.allocate(0, 64)
    bus.publish("m", {"w": tb.from_blob(address, 64, "uint8", deleter=calls.append)}, copy=False)
    assert calls == []
    bus.remove("m")
    eventually(lambda: calls == [address])
    sim.free(0, address)


@pytest.mark.parametrize("attempt", range(3))
def test_the_interpreter_exits_cleanly_with_everything_in_use(bus_dir, attempt):
    printed = run_python("""
        import threading
        import tensorbus as tb
        from support_sim import Sim

        sim, bus = Sim(), tb.Bus()
        memory = sim.allocate(0, 64)
        started = threading.Barrier(4)

        def foreign():
            return tb.from_blob(memory, 64, "uint8", deleter=lambda _: sum(range(1000)))

        def repeat(work):
            work()
            started.wait()
            while True:
                work()

        for work in (
            lambda: bus.publish("churn", {"w": foreign()}, copy=False),
            lambda: tb.copy(bytearray(1 << 16), bytes(1 << 16)),
            bus.list,
        ):
            threading.Thread(target=repeat, args=(work,), daemon=True).start()
        threading.Thread(target=lambda: bus.open("never", timeout=None), daemon=True).start()
        bus.publish("m", {"w": b"abc"})
        held = [bus.open("m"), foreign().__dlpack__(), tb.as_tensor(bytearray(3))]
        held += [bus.create("draft", {"k": ((2,), "int8")}), tb.Stream.create("sim:0"), held]
        started.wait()
        print("end")
    """)
    assert printed == "end"


def test_a_deleter_is_not_called_once_exit_has_begun():
    printed = run_python("""
        import atexit
        held = []
        atexit.register(held.clear)  # Runs after the hook that importing tensorbus registers.
        import tensorbus as tb
        owner = tb.empty(1, "uint8")
        tb.from_blob(owner.address, 1, "uint8", deleter=lambda _: print("early"))
        held.append(tb.from_blob(owner.address, 1, "uint8", deleter=lambda _: print("late")))
    """)
    assert printed == "early"


def test_a_child_forked_during_another_thread_s_deleter_exits():
    printed = run_python("""
        import os, signal, sys, threading, warnings
        import tensorbus as tb
        warnings.simplefilter("ignore")
        inside, leave = threading.Event(), threading.Event()
        owner = tb.empty(1, "uint8")

        def drop():
            tb.from_blob(owner.address, 1, "uint8", deleter=lambda _: (inside.set(), leave.wait()))

        threading.Thread(target=drop).start()
        inside.wait()
        if os.fork() == 0:
            signal.alarm(30)
            sys.exit(7)
        print(os.waitstatus_to_exitcode(os.wait()[1]))
        leave.set()
    """)
    assert printed == "7"


def test_ctrl_c_ends_a_wait(bus_dir):
    source = """
        import signal, sys
        import tensorbus as tb
        signal.signal(signal.SIGINT, signal.default_int_handler)
        bus = tb.Bus()
        # This handler runs from within the wait, so what it prints shows that the wait has begun.
        signal.signal(signal.SIGALRM, lambda *_: print("waiting", flush=True))
        try:
            signal.setitimer(signal.ITIMER_REAL, 0.2)
            bus.open("never", timeout=None)
        except KeyboardInterrupt:
            sys.exit(3 + len(bus.list()))
    """
    with python_process(source) as (process, _):
        process.send_signal(signal.SIGINT)
        assert process.wait(PATIENCE) == 3


def test_a_handler_s_exception_ends_a_wait_in_a_child_forked_by_a_thread(bus_dir):
    printed = run_python("""
        import os, signal, threading, warnings
        import tensorbus as tb
        warnings.simplefilter("ignore")
        bus = tb.Bus()

        def fork_and_wait():
            if (child := os.fork()) == 0:
                signal.signal(signal.SIGALRM, lambda *_: 1 / 0)
                try:
                    signal.setitimer(signal.ITIMER_REAL, 0.2)
                    bus.open("never", timeout=30)
                except ZeroDivisionError as error:
                    # Had the wait not run the handler, that would have run after a Timeout.
                    os._exit(3 if error.__context__ is None else 4)
            print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))

        thread = threading.Thread(target=fork_and_wait)
        thread.start()
        thread.join()
    """)
    assert printed == "3"
