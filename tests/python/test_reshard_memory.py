"""The memory of results that were dropped: reused, bounded, and given back."""

import resource

import numpy as np
import pytest

import tensorbus as tb
from probes import status_bytes
from support_layouts import on
from support_reshard import in_processes

pytest_plugins = ["spawning"]

MEBIBYTE = 1 << 20


def result_of(group, mebibytes, value=1):
    """New memory, from a source that takes next to none."""
    rows = np.broadcast_to(np.full(1 << 16, value, np.uint8), (16 * mebibytes, 1 << 16))
    source = tb.Sharded(rows, rows.shape, on([0], tb.Shard(0)), 0)
    return tb.reshard(group, source, on([0], tb.Replicate())).local


def holds_only(tensor, value):
    return np.asarray(tensor).min() == np.asarray(tensor).max() == value


def resident_mebibytes():
    return status_bytes("RssAnon") / MEBIBYTE


def test_memory_is_reused_only_once_nothing_views_it(bus):
    with bus.join("alone", 0, 1) as group:
        first = result_of(group, 40, value=1)
        address, row = first.address, np.asarray(first)[3]
        del first
        second = result_of(group, 40, value=2)
        assert holds_only(row, 1)
        del row
        # Had the first been freed, this would take its place.
        other = np.ones(42 * MEBIBYTE, np.uint8)
        unlike = [result_of(group, mebibytes, value=3) for mebibytes in (41, 20)]
        third = result_of(group, 39, value=4)
        assert third.address == address and holds_only(third, 4) and holds_only(second, 2)
        assert all(holds_only(each, 3) for each in unlike) and holds_only(other, 1)


def test_what_is_kept_is_bounded_and_goes_when_the_group_closes(spawn):
    def body(group):
        result_of(group, 1)
        before = resident_mebibytes()
        *dropped, last = [result_of(group, 64, value) for value in range(6)]
        dropped.clear()
        kept = resident_mebibytes() - before - 64
        group.close()
        after_closing = resident_mebibytes() - before - 64
        assert holds_only(last, 5)
        del last
        return kept, after_closing, resident_mebibytes() - before

    assert in_processes([spawn()], body) == [pytest.approx((256, 0, 0), abs=8)]


def test_what_is_kept_makes_way_for_a_result_that_lacks_room(spawn):
    def body(group):
        result_of(group, 160)
        most = status_bytes("VmSize") + 40 * MEBIBYTE
        resource.setrlimit(resource.RLIMIT_AS, (most, most))
        assert holds_only(result_of(group, 100, value=2), 2)
        with pytest.raises(tb.OutOfMemory):
            result_of(group, 250)

    in_processes([spawn()], body)
