"""Names, versions, listings and drafts, and what bad input leaves of them."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tensorbus as tb
from payloads import LENGTH, fill, filled, values
from probes import GLANCE, eventually, names, readers

pytest_plugins = ["spawning"]

SPECS = {"a": ((LENGTH,), "uint8")}


def test_each_name_counts_its_own_versions(bus):
    assert [bus.publish(name, filled(1)) for name in "xxyx"] == [1, 2, 1, 3]
    assert names(bus) == {"x": 3, "y": 1}


def test_versions_keep_rising_after_a_removal(bus):
    bus.publish("model", filled(1))
    bus.remove("model")
    assert bus.publish("model", filled(2)) == 2


def test_a_reader_keeps_its_version_while_newer_ones_come(bus, device):
    bus.publish("model", filled(1, device))
    first = bus.open("model")
    for value in range(2, 6):
        bus.publish("model", filled(value, device))
    assert (first.version, values(first)) == (1, {1})
    assert values(bus.open("model")) == {5}


def test_only_the_newest_version_can_be_asked_for(bus):
    bus.publish("model", filled(1))
    bus.publish("model", filled(2))
    assert values(bus.open("model", version=2)) == {2}
    assert values(bus.open("model", newer_than=1)) == {2}
    for options in ({"version": 1}, {"version": 3}, {"newer_than": 2}):
        with pytest.raises(tb.NotFound, match="model"):
            bus.open("model", **options)


@pytest.mark.parametrize("options", [{"newer_than": 1}, {"version": 2}], ids=str)
def test_open_waits_for_the_version_that_it_wants(bus, options):
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(bus.open, "model", timeout=20, **options)
        bus.publish("model", filled(1))
        bus.publish("model", filled(2))
        assert values(waiting.result()) == {2}


def test_an_absent_name_is_not_found_at_once_and_times_out_otherwise(bus):
    for call in (bus.open, bus.describe, bus.remove):
        with pytest.raises(tb.NotFound, match="absent"):
            call("absent")
    with pytest.raises(tb.Timeout, match="absent"):
        bus.open("absent", timeout=0.02)


def test_an_open_that_timed_out_holds_nothing_later(bus):
    with pytest.raises(tb.Timeout):
        bus.open("model", timeout=0.02)
    bus.publish("model", filled(1))
    assert readers(bus, "model") == []


def test_the_listing_tells_what_was_published_and_who_reads_it(bus, spawn):
    bus.publish("model", filled(1), persist=True, step=-7, metadata={"épée": "a\nb"})
    reader = spawn()
    reader.open("model")
    (listing,) = bus.list()
    assert (listing.step, listing.tensor_count, listing.nbytes) == (-7, 3, 3 * LENGTH)
    assert (listing.persist, listing.writable, listing.publisher_alive) == (True, False, True)
    assert (listing.publisher_pid, list(listing.reader_pids)) == (os.getpid(), [reader.pid])
    seen = reader.run(lambda me: (me.snapshot.name, me.snapshot.step, dict(me.snapshot.metadata)))
    assert seen == ("model", -7, {"épée": "a\nb"})
    reader.release()
    eventually(lambda: readers(bus, "model") == [])


def test_threads_that_share_a_bus_each_get_a_version_of_their_own(bus):
    def publish_and_read(value):
        version = bus.publish("model", filled(value))
        snapshot = bus.open("model")
        assert snapshot.version >= version
        assert len(values(snapshot)) == 1
        return version

    with ThreadPoolExecutor(8) as pool:
        assert sorted(pool.map(publish_and_read, range(200))) == list(range(1, 201))


@pytest.mark.parametrize("name", ["../up", 'a "b"\n\t', "模型", "x" * 1024], ids=range(4))
def test_any_text_is_a_name(bus, name):
    bus.publish(name, filled(1))
    assert names(bus) == {name: 1}
    assert values(bus.open(name)) == {1}


@pytest.mark.parametrize("name", ["", "a\0b", "x" * 1025], ids=["empty", "NUL", "long"])
def test_a_bad_name_is_refused(bus, name):
    with pytest.raises(tb.InvalidArgument, match="name"):
        bus.publish(name, filled(1))
    with pytest.raises(tb.InvalidArgument, match="name"):
        bus.open(name)
    assert bus.list() == []


BAD_INPUT = {
    "not a tensor": (lambda bus: bus.publish("model", {**filled(2), "z": object()}), ValueError),
    "unknown device": (lambda bus: bus.publish("model", filled(2), device="sim:9"), tb.Error),
    "negative length": (lambda bus: bus.create("model", {"a": ((-1,), "uint8")}), ValueError),
    "unknown dtype": (lambda bus: bus.create("model", {"a": ((1,), "float33")}), ValueError),
    "overflow": (lambda bus: bus.create("model", {"a": ((2**40, 2**40), "uint8")}), ValueError),
    "overflow in all": (
        lambda bus: bus.create("model", dict.fromkeys("abcd", ((2**62,), "uint8"))),
        tb.Error,
    ),
    "too large": (lambda bus: bus.create("model", {"a": ((2**50,), "uint8")}), tb.OutOfMemory),
    "unshareable": (lambda bus: bus.publish("model", {"a": np.ones(3)}, copy=False), tb.Error),
    "no checkpoint": (lambda bus: bus.load("model", bus.directory / "absent"), tb.NotFound),
}


@pytest.mark.parametrize(("call", "error"), BAD_INPUT.values(), ids=BAD_INPUT)
def test_bad_input_leaves_the_last_version_whole(bus, call, error):
    bus.publish("model", filled(1))
    with pytest.raises(error):
        call(bus)
    snapshot = bus.open("model")
    assert (snapshot.version, values(snapshot)) == (1, {1})


def test_a_draft_is_unseen_until_it_commits(bus, device):
    bus.publish("model", filled(1, device))
    with bus.create("model", SPECS, device=device, step=3, metadata={"k": "v"}) as draft:
        fill(draft["a"], 2)
        assert values(bus.open("model")) == {1}
    snapshot = bus.open("model")
    assert (draft.version, snapshot.version, values(snapshot)) == (2, 2, {2})
    assert (snapshot.step, snapshot.metadata, snapshot.live) == (3, {"k": "v"}, False)


def test_an_exception_aborts_a_draft(bus, device):
    def fail_while_filling():
        with bus.create("model", SPECS, device=device) as draft:
            fill(draft["a"], 2)
            raise ZeroDivisionError

    bus.publish("model", filled(1, device))
    with pytest.raises(ZeroDivisionError):
        fail_while_filling()
    assert values(bus.open("model")) == {1}


def test_a_dropped_or_aborted_draft_publishes_nothing(bus):
    bus.create("model", SPECS)
    draft = bus.create("model", SPECS)
    draft.abort()
    with pytest.raises(tb.Error):
        draft.commit()
    with pytest.raises(tb.Timeout):
        bus.open("model", timeout=GLANCE)


def test_drafts_of_one_name_share_no_memory_and_the_last_commit_wins(bus):
    for value in (7, 8, 9):
        bus.publish("model", {"a": filled(value)["a"]})
    first, second = bus.create("model", SPECS), bus.create("model", SPECS)
    fill(first["a"], 1)
    fill(second["a"], 2)
    assert (second.commit(), first.commit()) == (4, 5)
    assert values(bus.open("model")) == {1}


def test_a_tensor_kept_from_a_draft_makes_the_version_live(bus, device):
    with bus.create("model", SPECS, device=device) as draft:
        kept = draft["a"]
    snapshot = bus.open("model")
    fill(kept, 5)
    assert (snapshot.live, values(snapshot)) == (True, {5})


@pytest.mark.parametrize("ending", ["commit", "abort"])
def test_memory_is_not_reused_under_a_tensor_kept_from_a_draft(bus, ending):
    draft = bus.create("model", SPECS)
    kept = draft["a"]
    fill(kept, 1)
    getattr(draft, ending)()
    for value in range(2, 6):
        bus.publish("model", {"a": filled(value)["a"]})
    assert values({"a": kept}) == {1}
