"""The Snapshot class."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, NamedTuple

from . import _check, _core, _published
from ._errors import NotFound
from ._held import HeldVersion
from ._sharded import Sharded
from ._tensor import Tensor

if TYPE_CHECKING:
    from ._bus import Bus


class Access(NamedTuple):
    """How a snapshot was opened, and so how its pickle opens it."""

    writable: bool
    private: bool | tuple[str, ...]


class Snapshot(HeldVersion[_core.Snapshot], Mapping[str, Tensor]):
    """One version of a name. Its tensors stay valid for as long as anything refers to them.

    It pickles as a reference. Unpickling opens the same version in the same way, and raises
    NotFound if that has since been replaced or removed.
    """

    def __init__(self, native: _core.Snapshot, bus: Bus, access: Access) -> None:
        super().__init__(native)
        self._bus = bus
        self._access = access

    @property
    def live(self) -> bool:
        """Whether another process may still write it. If not, it is frozen."""
        return self._opened().live

    @property
    def copied(self) -> bool:
        """Whether some tensors are on a device that cannot share memory.

        Their bytes are kept on the host, and each is copied to its device, for this Snapshot, when
        it is first asked for.
        """
        return self._opened().copied

    @property
    def publisher_alive(self) -> bool:
        """False once a publisher has closed its Bus, exited or been killed."""
        return self._opened().publisher_alive

    def shards(self, name: str) -> list[Sharded]:
        """What the parts gave of a tensor, by rank, with no copy. A plain tensor has one shard."""
        return [
            Sharded(Tensor(local), shape, _published.layout_of(layout), rank)
            for local, shape, layout, rank in self._opened().shards(_check.text(name, "name"))
        ]

    def verify(self) -> None:
        """Raises Corrupt if a tensor has changed since it was published with `checksum=True`.

        `read_into` and `save` check those that they read, if there is a checksum.
        """
        self._opened().verify()

    def save(
        self, path: _check.PathLike, progress: Callable[[int, int], object] | None = None
    ) -> None:
        """Writes one safetensors file of whole tensors, atomically.

        A directory gets a model.safetensors. `progress(done, total)` is told of bytes, and may
        raise to cancel.
        """
        _check.optional_callback(progress, "progress")
        self._opened().save(_check.path(path, "path"), progress)

    def __getitem__(self, name: str) -> Tensor:
        if not isinstance(name, str):
            raise NotFound(f'"{self._name}" has no tensor {name!r}: its keys are names')
        return Tensor(self._opened().tensor(_check.text(name, "a tensor's name")))

    def __contains__(self, name: object) -> bool:
        native = self._opened()
        return isinstance(name, str) and native.contains(_check.text(name, "a tensor's name"))

    def __iter__(self) -> Iterator[str]:
        return iter(self._opened().names())

    def __len__(self) -> int:
        return self._opened().size

    # Mapping would compare tensors, which have no equality.
    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def __reduce__(self) -> tuple[object, ...]:
        self._opened()
        return _reopen, (self._bus, self._name, self._version, *self._access)

    def __repr__(self) -> str:
        state = "closed" if self._native is None else f"{len(self)} tensors"
        return f"<tensorbus.Snapshot {self._name!r} version {self._version}, {state}>"


def _reopen(
    bus: Bus, name: str, version: int, writable: bool, private: bool | tuple[str, ...]
) -> Snapshot:
    return bus.open(name, version=version, writable=writable, private=private)
