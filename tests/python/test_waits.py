"""Waits yield to Ctrl-C, and open_or_create lets one process make a name."""

import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import tensorbus as tb
from payloads import filled, values
from probes import GLANCE, eventually, keeper_pid, kill_keeper, names, stopped

pytest_plugins = ["spawning"]

WAITS = {
    "open": lambda me: me.bus.open("absent", timeout=None),
    "remove": lambda me: me.bus.remove("model", after_readers=1),
    "open_or_create": lambda me: me.bus.open_or_create("claimed", print),
}


def make_when_told(me, name, marks, value):
    """Leaves a mark on becoming the maker, then does what a file named for the value says."""

    def make():
        (marks / f"making-{value}").touch()
        order = marks / f"order-{value}"
        if eventually(lambda: order.exists() and order.read_text(), 60) == "raise":
            raise ZeroDivisionError
        me.bus.publish(name, filled(value))

    return values(me.bus.open_or_create(name, make))


def makers(marks):
    return {int(mark.name.removeprefix("making-")) for mark in marks.glob("making-*")}


@pytest.fixture
def race(spawn, tmp_path):
    """Three processes in open_or_create, and the number of the one that became the maker."""
    racers = [spawn() for _ in range(3)]
    for racer in racers:
        racer.run(lambda me: me.bus.list())
    for value, racer in enumerate(racers):
        racer.start(make_when_told, "model", tmp_path, value)
    (maker,) = eventually(lambda: makers(tmp_path))
    return racers, maker


def interrupt(child):
    assert not child.answered(GLANCE)
    os.kill(child.pid, signal.SIGINT)
    assert child.answered(5)
    with pytest.raises(KeyboardInterrupt):
        child.result()


@pytest.mark.parametrize("wait", WAITS.values(), ids=WAITS)
def test_ctrl_c_ends_a_wait_and_leaves_the_bus_usable(bus, spawn, wait):
    def interrupt_while_claimed():
        waiter.start(wait)
        interrupt(waiter)
        bus.publish("claimed", {})

    bus.publish("model", filled(1))
    waiter = spawn()
    waiter.run(lambda me: me.bus.list())
    bus.open_or_create("claimed", interrupt_while_claimed)
    bus.publish("absent", filled(2))
    for _ in range(2):
        waiter.open("model")
        assert waiter.values() == {1}
        waiter.release()


def test_ctrl_c_ends_a_wait_for_a_stopped_keeper(bus, bus_dir, spawn):
    waiter = spawn()
    waiter.publish("model", 1)
    with stopped(keeper_pid(bus_dir)):
        waiter.start(WAITS["open"])
        interrupt(waiter)
    assert waiter.open("model") == 1


def test_a_timeout_holds_although_the_keeper_is_stopped(bus, bus_dir):
    with stopped(keeper_pid(bus_dir)):
        start = time.monotonic()
        with pytest.raises(tb.Timeout):
            tb.Bus(timeout=0.1).open("model", timeout=0.1)
        assert time.monotonic() - start < 5


def test_close_ends_another_threads_wait(bus):
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(bus.open, "absent", timeout=20)
        with pytest.raises(tb.Timeout):
            bus.open("absent", timeout=GLANCE)
        bus.close()
        assert isinstance(waiting.exception(5), tb.Closed)


def test_a_process_can_exit_while_a_daemon_thread_waits(spawn):
    def wait_on_a_thread(me):
        import threading

        threading.Thread(target=lambda: me.bus.open("absent", timeout=None), daemon=True).start()

    child = spawn()
    child.publish("model", 1)
    child.run(wait_on_a_thread)
    assert not child.answered(GLANCE)
    child.exit()


def test_one_of_the_racers_makes_it_and_the_rest_wait(race, tmp_path):
    racers, maker = race
    assert not any(racer.answered(GLANCE / 3) for racer in racers)
    (tmp_path / f"order-{maker}").write_text("publish")
    assert [racer.result() for racer in racers] == [{maker}] * 3
    assert makers(tmp_path) == {maker}


@pytest.mark.parametrize("fate", ["killed", "raises"])
def test_another_racer_takes_over_from_a_maker_that_fails(race, tmp_path, fate):
    racers, maker = race
    failing = racers.pop(maker)
    if fate == "killed":
        failing.kill()
    else:
        (tmp_path / f"order-{maker}").write_text("raise")
        with pytest.raises(ZeroDivisionError):
            failing.result()
    (heir,) = eventually(lambda: makers(tmp_path) - {maker})
    (tmp_path / f"order-{heir}").write_text("publish")
    assert [racer.result() for racer in racers] == [{heir}] * 2
    assert makers(tmp_path) == {maker, heir}


def test_the_keepers_death_does_not_make_a_second_maker(race, tmp_path, bus_dir):
    racers, maker = race
    kill_keeper(bus_dir)
    assert not any(racer.answered(0.5) for racer in racers)
    (tmp_path / f"order-{maker}").write_text("publish")
    assert [racer.result() for racer in racers] == [{maker}] * 3
    assert makers(tmp_path) == {maker}


def test_a_fork_of_a_killed_maker_does_not_hold_up_the_rest(bus, spawn, tmp_path):
    def fork_then_die(me):
        def make():
            if os.fork() == 0:
                me.connection.close()
                eventually((tmp_path / "done").exists, 30)
                os._exit(0)
            os.kill(os.getpid(), signal.SIGKILL)

        me.bus.open_or_create("model", make)

    with pytest.raises(ChildProcessError):
        spawn().run(fork_then_die)
    try:
        snapshot = bus.open_or_create("model", lambda: bus.publish("model", filled(1)), timeout=10)
    finally:
        (tmp_path / "done").touch()
    assert values(snapshot) == {1}


def test_threads_of_one_process_make_it_once(bus):
    def open_or_create(value):
        return bus.open_or_create("model", lambda: bus.publish("model", filled(value))).version

    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(open_or_create, range(8))) == {1}


def test_waiting_for_a_maker_times_out_and_blocks_no_other_name(bus):
    def make():
        with tb.Bus() as other, ThreadPoolExecutor() as pool:
            with pytest.raises(tb.Timeout, match="model"):
                pool.submit(other.open_or_create, "model", pytest.fail, timeout=0.05).result()
            other.open_or_create("other", lambda: bus.publish("other", {}), timeout=5)
        bus.publish("model", {})

    bus.open_or_create("model", make)
    assert names(bus) == {"model": 1, "other": 1}


def test_an_existing_name_is_opened_with_the_given_options(bus):
    bus.publish("model", filled(1))
    snapshot = bus.open_or_create("model", pytest.fail, private=["a"])
    assert (snapshot["a"].writable, snapshot["b"].writable) == (True, False)


def test_a_maker_that_publishes_nothing_is_an_error(bus):
    with pytest.raises(tb.Error, match="publish"):
        bus.open_or_create("model", lambda: None)


def test_a_maker_that_asks_for_its_own_name_is_an_error(bus):
    with pytest.raises(tb.InvalidArgument, match="called it again"):
        bus.open_or_create("model", lambda: bus.open_or_create("model", pytest.fail, timeout=5))
    assert bus.open_or_create("model", lambda: bus.publish("model", {}), timeout=5).version == 1
