"""What a group takes as a tensor, and what every rank hears when one's arguments are wrong."""

import array
import ctypes
import mmap

import numpy as np
import pytest

import tensorbus as tb
from support_groups import fails

pytest_plugins = ["spawning"]


def ones(count=6, dtype="float32"):
    return np.ones(count, dtype)


def frozen(values):
    values.flags.writeable = False
    return values


#: Each is called with the group, a tensor that must stay as it is, and whether this rank is odd.
DISAGREEMENTS = {
    "all_reduce.*barrier": lambda g, x, odd: g.barrier() if odd else g.all_reduce(x),
    "6 float32.*5 float32": lambda g, x, odd: g.all_reduce(x[: 6 - odd]),
    "6 float32.*900000 float32": lambda g, x, odd: g.all_reduce(ones(900_000) if odd else x),
    "6 float32.*0 float32": lambda g, x, odd: g.all_reduce(x[:0] if odd else x),
    "float32.*int32": lambda g, x, odd: g.all_reduce(x.view("int32") if odd else x),
    "sum.*max": lambda g, x, odd: g.all_reduce(x, "max" if odd else "sum"),
    "broadcast.*root 0.*root 1": lambda g, x, odd: g.broadcast(x, odd),
    "reduce.*root 0.*root 1": lambda g, x, odd: g.reduce(x, odd),
    "reduce_scatter.*sum.*min": lambda g, x, odd: g.reduce_scatter(
        x[:2], ones(), "min" if odd else "sum"
    ),
    "all_gather.*uneven": lambda g, x, odd: g.all_gather(x, ones(2), [2] * 3 if odd else None),
    r"\[2, 2, 2\].*\[3, 1, 2\]": lambda g, x, odd: g.all_gather(x, ones(2), [2 + odd, 2 - odd, 2]),
    "sends . elements to rank ., which expects": lambda g, x, odd: g.all_to_all(
        x, ones(), [2, 2, 2], [2 + odd, 2 - odd, 2]
    ),
    r"asked for \[8\] int8.*\[9\] int8": lambda g, x, odd: g.empty(8 + odd, "int8"),
    r"\[8\] int8.*\[8\] uint8": lambda g, x, odd: g.empty(8, "uint8" if odd else "int8"),
    "aligned to 64.*aligned to 128": lambda g, x, odd: g.empty(8, "int8", alignment=64 << odd),
    "free": lambda g, x, odd: g.free([g.empty(8, "int8"), g.empty(8, "int8")][odd]),
    "gave 8 bytes.*gave 9": lambda g, x, odd: g.register_buffer(tb.empty(8 + odd, "int8")),
    "rank 0 gave.*2.*rank 2 gave.*3": lambda g, x, odd: g.split_strided(0, 1, 2 + odd),
    "split.*split_2d": lambda g, x, odd: g.split_2d(1) if odd else g.split(0),
}

#: Collectives that one rank gets wrong, with what it raises and what every rank is told.
MISTAKES = [
    (lambda g: g.all_reduce([1.0]), tb.InvalidArgument, "the tensor.*__dlpack__"),
    (lambda g: g.all_reduce(None), tb.InvalidArgument, "the tensor.*not None"),
    (lambda g: g.all_reduce(ones(), "total"), tb.InvalidArgument, '"total"; use sum, avg'),
    (lambda g: g.all_reduce(ones(), ones()), tb.InvalidArgument, "op must be a str"),
    (lambda g: g.all_reduce(ones(), "\ud800"), tb.InvalidArgument, "valid Unicode"),
    (lambda g: g.all_reduce(ones(), "bitwise_or"), tb.InvalidArgument, "float32 has no reduction"),
    (lambda g: g.all_reduce(ones(), timeout=-1), tb.InvalidArgument, "timeout must be"),
    (lambda g: g.all_reduce(ones(), stream=0), tb.InvalidArgument, "names a device"),
    (lambda g: g.all_reduce(ones(), out=ones(5)), tb.InvalidArgument, "5 elements, and needs 6"),
    (lambda g: g.all_reduce(ones(12)[::2]), tb.InvalidArgument, "pass a contiguous tensor"),
    (lambda g: g.all_reduce(frozen(ones())), tb.PermissionDenied, "read-only"),
    (lambda g: g.all_reduce(bytes(6)), tb.PermissionDenied, "read-only"),
    (lambda g: g.all_reduce(np.float32(1)), tb.PermissionDenied, "scalar is immutable"),
    (lambda g: g.all_reduce(ones(6, ">f4")), tb.Unsupported, "big-endian"),
    (lambda g: g.all_reduce(ones(6, object)), tb.Unsupported, "no equal in DLPack"),
    (lambda g: g.all_reduce(np.ma.ones(6)), tb.Unsupported, "mask"),
    (lambda g: g.all_reduce(ones(), stream="x"), tb.InvalidArgument, "stream must be"),
    (lambda g: g.barrier(timeout="1"), tb.InvalidArgument, "timeout must be"),
    (lambda g: g.broadcast(ones(), 3), tb.InvalidArgument, "root 3 is out of range"),
    (lambda g: g.broadcast(ones(), 0.0), tb.InvalidArgument, "root must be an integer"),
    (lambda g: g.reduce(ones(), 2**32), tb.InvalidArgument, "root must be an integer from"),
    (lambda g: g.reduce_scatter(ones(2), "x"), tb.InvalidArgument, "the source"),
    (lambda g: g.all_gather(ones(), ones(2), [2, 2.5, 2]), tb.InvalidArgument, "item of counts"),
    (lambda g: g.all_gather(ones(), ones(2), [4, 2]), tb.InvalidArgument, "has 2 counts"),
    (lambda g: g.all_to_all(ones(), ones(), [2] * 3), tb.InvalidArgument, "both.*or neither"),
    (lambda g: g.all_to_all(ones(7), ones(7)), tb.InvalidArgument, "cannot share evenly"),
    (lambda g: g.empty(4, "float33"), tb.InvalidArgument, "float33"),
    (lambda g: g.empty("4", "int8"), tb.InvalidArgument, "shape must be"),
    (lambda g: g.empty(-4, "int8"), tb.InvalidArgument, "-4"),
    (lambda g: g.kernel_handle("cpu"), tb.InvalidArgument, "must be an accelerator"),
    (lambda g: g.empty(4, "int8", alignment=48), tb.InvalidArgument, "power of two"),
    (lambda g: g.free(ones()), tb.InvalidArgument, "not within this rank's symmetric memory"),
    (lambda g: g.free(3), tb.InvalidArgument, "the tensor"),
    (lambda g: g.register_buffer(ones(), "3"), tb.InvalidArgument, "descriptor must be"),
    (lambda g: g.unregister_buffer(None), tb.InvalidArgument, "the alias"),
    (lambda g: g.split("red"), tb.InvalidArgument, "color must be"),
    (lambda g: g.split_2d(None), tb.InvalidArgument, "row_length must be"),
    (lambda g: g.split_strided(0, 1, 2.0), tb.InvalidArgument, "size must be"),
    (lambda g: g.decline(3), tb.InvalidArgument, "reason must be a str"),
]

#: Calls that concern no other rank. Each gets the group and four symmetric int32.
LOCAL_MISTAKES = [
    (lambda g, s: g.put(ones(), ones(), 0), "destination is not within.*symmetric"),
    (lambda g, s: g.get(ones(), ones(), 0), "source is not within.*symmetric"),
    (lambda g, s: g.peer(ones(), 0), "not within.*symmetric"),
    (lambda g, s: g.peer(tb.from_blob(s.address, 5, "int32"), 0), "not within.*symmetric"),
    (lambda g, s: g.atomic_load(ones(1), 0), "not within.*symmetric"),
    (lambda g, s: g.wait_until(ones(1), "==", 1), "not within.*symmetric"),
    (lambda g, s: g.put(s, s, 1), "rank 1 is out of range"),
    (lambda g, s: g.get(s, s, -1), "rank -1 is out of range"),
    (lambda g, s: g.peer(s, 1), "rank 1 is out of range"),
    (lambda g, s: g.send(s, 1), "rank 1 is out of range"),
    (lambda g, s: g.receive(s, None), "rank must be an integer"),
    (lambda g, s: g.send_receive(s, 0, ones(), "0"), "from_rank must be an integer"),
    (lambda g, s: g.atomic(s[0], "add", 1, 2**31), "rank must be an integer from"),
    (lambda g, s: g.wait_any(s, "==", 1, source=1), "source 1 is out of range"),
    (lambda g, s: g.translate(1, g), "rank 1 is out of range"),
    (lambda g, s: g.translate(0, "job"), "other must be a Group"),
    (lambda g, s: g.put(s, ones(3, "int32"), 0), "shape"),
    (lambda g, s: g.put(s, ones(4), 0), "float32"),
    (lambda g, s: g.atomic(s, "add", 1, 0), "a view of one element"),
    (lambda g, s: g.atomic(s[0], "sum", 1, 0), 'op must be one of "exchange", "add"'),
    (lambda g, s: g.atomic(s[0], "add", 2**31, 0), "value must be an integer from"),
    (lambda g, s: g.atomic(s[0], "add", 1.0, 0), "value must be an integer"),
    (lambda g, s: g.atomic(s.view("uint32")[0], "add", -1, 0), "value must be an integer from 0"),
    (lambda g, s: g.atomic(s.view("float32")[0], "add", 1e39, 0), "a number that fits float32"),
    (lambda g, s: g.atomic(s.view("int16")[0], "add", 1, 0), "32 or 64 bits, not int16"),
    (lambda g, s: g.compare_exchange(s[0], None, 1, 0), "expected must be"),
    (lambda g, s: g.put_signal(s[1:], s[1:], s[0], 2**31, 0), "does not fit"),
    (lambda g, s: g.test(s, "=", 1), 'compare must be one of "==", "!="'),
]


def test_ranks_that_disagree_all_hear_how_and_the_group_goes_on(ranks):
    def disagree(me, call):
        me.values = ones() * me.rank
        call(me.group, me.values, int(me.rank == 2))

    group = ranks(3)
    for message, call in DISAGREEMENTS.items():
        group.start(disagree, call)
        for child in group:
            fails(child, tb.InvalidArgument, f"(?=.*the ranks disagree).*{message}")
        assert group.run(lambda me: set(me.values.tolist())) == [{0}, {1}, {2}], message
    group.check_working()


def test_one_ranks_mistake_reaches_every_rank_and_the_group_goes_on(ranks):
    group = ranks(3)
    for call, kind, message in MISTAKES:
        group.start(lambda me, call: call(me.group) if me.rank == 1 else me.group.barrier(), call)
        fails(group[1], kind, f'^\\w+ "job": .*{message}')
        for other in group[::2]:
            fails(other, tb.Error, f'^barrier "job": rank 1 could not take part: .*{message}')
    group.check_working()


def test_every_rank_making_the_same_mistakes_leaves_them_in_step(ranks):
    def make_all(me):
        for call, kind, message in MISTAKES:
            with pytest.raises(kind, match=message):
                call(me.group)

    group = ranks(3)
    group.run(make_all)
    group.check_working()


def test_a_foreign_exception_stays_itself_and_frees_the_other_ranks(ranks):
    def call(me):
        class Broken:
            def __index__(self):
                raise ZeroDivisionError

        me.group.broadcast(ones(), Broken() if me.rank else 0)

    group = ranks(2)
    group.start(call)
    fails(group[0], tb.InvalidArgument, "rank 1 could not take part.*ZeroDivisionError")
    fails(group[1], ZeroDivisionError, None)
    group.start(lambda me: me.group.decline("no data") if me.rank else me.group.barrier())
    fails(group[0], tb.InvalidArgument, "rank 1 could not take part: no data")
    group[1].result()
    group.check_working()


def test_a_message_that_does_not_fit_fails_the_group(ranks):
    group = ranks(2)
    group[0].run(lambda me: me.group.send(ones(6), 1))
    group[1].start(lambda me: me.group.receive(ones(5), 0))
    fails(group[1], tb.InvalidArgument, "rank 0 sent 6 float32, and the destination has 5")
    group.all_fail(lambda me: me.group.barrier(), tb.InvalidArgument, "another size, dtype")


def test_a_bad_address_rank_or_value_is_an_error_that_changes_nothing(bus):
    with bus.join("job", 0, 1) as group:
        symmetric = group.empty(4, "int32")
        np.asarray(symmetric)[:] = 5
        for call, message in LOCAL_MISTAKES:
            with pytest.raises(tb.InvalidArgument, match=f'^\\w+ "job": .*{message}'):
                call(group, symmetric)
        assert np.asarray(symmetric).tolist() == [5] * 4
        group.barrier()


def test_any_dlpack_or_buffer_object_is_a_tensor(ranks):
    def add(me):
        kinds = [
            bytearray(8),
            array.array("B", bytes(8)),
            memoryview(bytearray(8)),
            mmap.mmap(-1, 8),
            (ctypes.c_uint8 * 8)(),
            np.zeros((1,) * 7 + (8,), np.uint8),
            np.zeros((2, 4), np.uint8).view(np.recarray),
            tb.empty(8, "uint8"),
        ]
        for tensor in kinds:
            values = np.asarray(tb.as_tensor(tensor)).reshape(8)
            values[:] = me.rank + 1
            me.group.all_reduce(tensor)
            me.group.all_reduce(values.__dlpack__())
            assert values.tolist() == [6] * 8, type(tensor)

    ranks(2).run(add)


def test_what_is_only_read_may_be_read_only(ranks):
    def call(me):
        text = bytearray(4)
        me.group.broadcast(text if me.rank else b"text", root=np.int64(0))
        total, both = ones(), np.zeros(2, np.float32)
        me.group.reduce(frozen(ones()) if me.rank else total)
        me.group.all_reduce(frozen(total.copy()), out=total)
        me.group.all_gather(both, np.float32(me.rank), counts=np.array([1, 1]))
        return bytes(text), total[0], both.tolist()

    assert ranks(2).run(call) == [(bytes(4), 3, [0, 1]), (b"text", 3, [0, 1])]


def test_a_call_keeps_no_hold_on_its_arguments(bus):
    with bus.join("job", 0, 1) as group:
        growing = bytearray(8)
        group.all_reduce(growing)
        with pytest.raises(tb.InvalidArgument):
            group.all_gather(growing, None)
        growing.append(0)  # BufferError, if it were still exported.
        assert len(growing) == 9


def test_pytorch_tensors_are_written_in_place_and_their_traps_refused(bus):
    torch = pytest.importorskip("torch")
    with bus.join("job", 0, 1) as group:
        values = torch.arange(6, dtype=torch.bfloat16)
        result = torch.nn.Parameter(torch.zeros_like(values))
        group.all_reduce(values, out=result)
        assert torch.equal(result, values)
        negated = torch._neg_view(values)
        group.all_reduce(negated, out=result)
        assert torch.equal(result, -values)
        with pytest.raises(tb.Unsupported, match="lazily negated"):
            group.all_reduce(negated)
        values.untyped_storage().resize_(0)
        with pytest.raises(tb.InvalidArgument, match="storage has been freed"):
            group.all_reduce(values)
        assert group.is_symmetric(torch.from_dlpack(group.empty(4, "float32"))[1:])
