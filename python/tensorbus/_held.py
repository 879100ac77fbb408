"""What a snapshot is like, whether it is on this host or on others."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Generic, TypeVar

from . import _core
from ._destinations import Destinations, read_into
from ._errors import Closed

Native = TypeVar("Native", _core.Snapshot, _core.RemoteSnapshot)
Self = TypeVar("Self")


class HeldVersion(Generic[Native]):
    def __init__(self, native: Native) -> None:
        self._native: Native | None = native
        self._name = native.name
        self._version = native.version

    def _opened(self) -> Native:
        native = self._native
        if native is None:
            raise Closed(f'the snapshot of "{self._name}" has been closed; open it again')
        return native

    @property
    def name(self) -> str:
        """Its name on its own bus."""
        return self._name

    @property
    def version(self) -> int:
        """A name's version only rises. Of several hosts, it is the first one's."""
        return self._version

    @property
    def step(self) -> int | None:
        """The publisher's own number for this version, if it gave one."""
        return self._opened().step

    @property
    def metadata(self) -> dict[str, str]:
        """A copy of the publisher's notes."""
        return self._opened().metadata

    def read_into(
        self,
        dests: Mapping[str, object] | Destinations,
        *,
        cast: bool = False,
        stream: object = None,
    ) -> None:
        """Copies the named tensors into the caller's memory, from any layout into any other.

        A destination is a whole tensor, a `Sharded` or a DTensor. All is checked before a byte
        moves. `cast` and `stream` are as for `copy`.

        On one host, the plan is kept for later versions. From others, only the elements that the
        destinations hold are fetched, and losing a host leaves them partly written.
        """
        read_into(self._opened(), dests, cast, stream)

    def close(self) -> None:
        """Drops this object's own hold on the version. Tensors already taken stay valid."""
        self._native = None

    def __enter__(self: Self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
