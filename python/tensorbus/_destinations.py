"""The Destinations class, and the intake of a dict in which some tensors are sharded."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from typing import Any, NoReturn

from . import _core, _errors, _sharded
from ._arguments import access_to
from ._errors import InvalidArgument, Unsupported
from ._intake import Intake, Use, take_each
from ._tensor import Tensor


def take_state(
    intake: Intake, values: object, use: Use, operation: str
) -> dict[str, _core.Tensor | _core.Sharded]:
    def unpack(value: object) -> object:
        return _sharded.as_sharded(value) if _sharded.is_sharded(value) else value

    def take(value: object) -> _core.Tensor | _core.Sharded:
        if isinstance(value, _sharded.Sharded):
            return _sharded.take_sharded(intake, value, use)
        return intake.take(value, use)

    # Unpacking a DTensor may queue a wait, which must be there before a stream is followed.
    return take_each(take_each(values, unpack, operation), take, operation)


class Borrowing(Intake):
    """Takes in many tensors quickly. What it gives is valid only for as long as it lives."""

    def __init__(self, stream: object) -> None:
        super().__init__(stream)
        torch = sys.modules.get("torch")
        self._plain_kinds = (torch.Tensor, torch.nn.Parameter) if torch else ()
        self._views = _core.TorchViews(Tensor, access_to)

    def take(self, source: object, use: Use) -> _core.Tensor:
        view = self._views.view(source) if type(source) in self._plain_kinds else None
        return super().take(source, use) if view is None else view


class Destinations:
    """Memory that version after version is read into: a dict such as `read_into` takes.

    It is looked at once, so that a later `read_into` takes no longer for having thousands of
    tensors. It keeps that memory alive and goes on writing there, so make a new one if a parameter
    is given other memory.
    """

    def __init__(self, tensors: Mapping[str, object]) -> None:
        self._intake = _Remembering()
        taken = take_state(self._intake, tensors, Use.WRITE, "Destinations")
        try:
            self._native = _core.Destinations(taken)
        except _errors.Error as error:
            raise _errors.within("Destinations", error) from None
        self._count = len(taken)

    def __reduce__(self) -> NoReturn:
        raise Unsupported("Destinations cannot be pickled; make them where the tensors are")

    def __repr__(self) -> str:
        return f"<tensorbus.Destinations, {self._count} tensors>"


def read_into(
    snapshot: _core.Snapshot | _core.RemoteSnapshot, dests: object, cast: bool, stream: object
) -> None:
    if isinstance(dests, Destinations):
        snapshot.read_into(dests._native, bool(cast), dests._intake.prepare(stream))
        return
    intake = Borrowing(stream)
    taken = take_state(intake, dests, Use.WRITE, f'read_into from "{snapshot.name}"')
    snapshot.read_into(taken, bool(cast), intake.stream_to_follow())


class _Remembering(Intake):
    """Keeps what each later read must ask again: the current streams, and what has been freed."""

    def __init__(self) -> None:
        super().__init__(None)
        self._samples: dict[tuple[type, str], tuple[object, _core.Device]] = {}
        self._storages: dict[Any, int] = {}
        self._addresses: list[int] = []
        self._watched: list[Tensor] = []

    def take(self, source: object, use: Use) -> _core.Tensor:
        taken = super().take(source, use)
        torch = sys.modules.get("torch")
        if torch and isinstance(source, torch.Tensor) and taken.size > 0:
            storage = source.untyped_storage()
            if self._storages.setdefault(storage, len(self._addresses)) == len(self._addresses):
                self._addresses.append(storage.data_ptr())
        elif isinstance(source, Tensor) and source._check_memory is not None:
            self._watched.append(source)
        return taken

    def _stream_for(self, source: object, device: _core.Device) -> _core.Stream | None:
        self._samples.setdefault((type(source), device.name), (source, device))
        return super()._stream_for(source, device)

    def prepare(self, stream: object) -> _core.Stream | None:
        """Checks the memory, and gives the stream for a read to follow."""
        for tensor in self._watched:
            tensor._usable()
        if self._storages:
            address_of = sys.modules["torch"].UntypedStorage.data_ptr
            if list(map(address_of, self._storages)) != self._addresses:
                raise InvalidArgument(
                    "PyTorch has resized the storage under one of these Destinations, which freed "
                    "its memory; make them again"
                )
        intake = Intake(stream)
        streams = [intake._stream_for(*sample) for sample in self._samples.values()]
        followed = intake.stream_to_follow()
        for other in streams:
            if other is not None and other is not followed:
                other.synchronize()
        return followed
