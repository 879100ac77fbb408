"""The Context class."""

from __future__ import annotations

from typing import Literal, NoReturn

from . import _core
from ._errors import InvalidArgument, Unsupported

AtomicOp = Literal["exchange", "add", "min", "max", "bitwise_and", "bitwise_or", "bitwise_xor"]


class Context:
    """One-sided operations on a group's symmetric memory, ordered apart from other contexts'.

    A remote tensor is named by this rank's own copy of it, or by any view of that. Any thread may
    use a Context. Get one from `Group.context`; a Group is also its own default context.

    On a device, transfers are only queued on `stream`. Atomics follow that stream, and wait for it.
    """

    def __init__(self, native: _core.Context) -> None:
        if not isinstance(native, _core.Context):
            raise InvalidArgument("a Context is made by Group.context")
        self._context = native

    def put(
        self, dst: object, src: object, rank: int, *, blocking: bool = True, stream: object = None
    ) -> None:
        """Copies into the rank's copy of `dst`. The two have one shape and dtype, and any strides.

        Unless it is `blocking` it may return early, and both must be left alone until `quiet`.
        """
        self._context.put(dst, src, rank, bool(blocking), stream)

    def get(
        self, dst: object, src: object, rank: int, *, blocking: bool = True, stream: object = None
    ) -> None:
        """Copies out of the rank's copy of `src`. The rest is as for `put`."""
        self._context.get(dst, src, rank, bool(blocking), stream)

    def put_signal(
        self,
        dst: object,
        src: object,
        signal: object,
        value: int,
        rank: int,
        *,
        add: bool = False,
        blocking: bool = True,
        stream: object = None,
    ) -> None:
        """A `put`, which then stores or adds the value to the rank's copy of `signal`.

        That is one symmetric integer of 32 or 64 bits. Whoever sees its update sees the data.
        """
        self._context.put_signal(dst, src, signal, value, rank, (bool(add), bool(blocking)), stream)

    def atomic(
        self, target: object, op: AtomicOp, value: float, rank: int, *, stream: object = None
    ) -> int | float:
        """Updates one symmetric element of 32 or 64 bits, and returns its earlier value."""
        return self._context.atomic(target, op, value, rank, stream)

    def atomic_load(self, target: object, rank: int, *, stream: object = None) -> int | float:
        """Reads one symmetric element. All atomics are sequentially consistent."""
        return self._context.atomic_load(target, rank, stream)

    def compare_exchange(
        self, target: object, expected: float, desired: float, rank: int, *, stream: object = None
    ) -> int | float:
        """Stores `desired` if the element has the bits of `expected`. Returns its earlier value."""
        return self._context.compare_exchange(target, expected, desired, rank, stream)

    def fence(self) -> None:
        """A rank sees this context's earlier writes to it before its later ones."""
        self._context.fence()

    def quiet(self) -> None:
        """Returns once all this context's operations have ended, and every rank can see them."""
        self._context.quiet()

    def __reduce__(self) -> NoReturn:
        raise Unsupported(
            f"a {type(self).__name__} cannot be pickled, because it is one rank's own; pass the "
            "Bus and the name, or a unique_id, and join in each process"
        )

    def __repr__(self) -> str:
        return f"<tensorbus.Context of {self._context.name!r}>"
