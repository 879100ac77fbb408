"""Takes in the tensors of other libraries, and works out the stream that orders them."""

import enum
import sys
from collections.abc import Callable
from typing import Any, TypeVar

from . import _buffer, _check, _core, _errors, _stream, _torch_tensor
from ._errors import PermissionDenied, Unsupported
from ._tensor import Tensor

_Taken = TypeVar("_Taken")

_DLPACK_VERSION = (1, 3)
_DLPACK_HOST_TYPES = (1, 3, 11)  # Ordinary memory, and that pinned by CUDA or ROCm.


class Use(enum.Enum):
    """What will be done with a tensor's memory."""

    COPY_FROM = enum.auto()
    SHARE = enum.auto()
    WRITE = enum.auto()


class Intake:
    """Takes in the tensors of one call, which has one `stream=` argument."""

    def __init__(self, stream: object) -> None:
        self._argument = stream
        # None until it is known which device a bare handle is on.
        self._given = _stream.parse(stream, None)
        self._framework_streams: list[_core.Stream | None] = []

    def take(self, source: object, use: Use) -> _core.Tensor:
        if isinstance(source, Tensor):
            return self._noted(source._usable())
        if (numpy := sys.modules.get("numpy")) and isinstance(
            source, numpy.ndarray | numpy.generic
        ):
            return _from_numpy(numpy, source, use)
        if (torch := sys.modules.get("torch")) and isinstance(source, torch.Tensor):
            plain = _torch_tensor.prepare(source, may_copy=use is Use.COPY_FROM)
            # A non_blocking copy may still be writing it, and DLPack has no stream for the host.
            if plain.is_cpu and torch.cuda.is_initialized() and plain.is_pinned():
                self._stream_for(plain, _core.device(f"cuda:{torch.cuda.current_device()}"))
            with _torch_tensor.on_its_device(plain):
                return self._from_producer(plain)
        if use is Use.WRITE and (jax := sys.modules.get("jax")) and isinstance(source, jax.Array):
            raise PermissionDenied("a JAX array is immutable; make a new one with from_dlpack")
        if (paddle := sys.modules.get("paddle")) and isinstance(source, paddle.Tensor):
            return self._from_producer(source if source.stop_gradient else source.detach())
        if hasattr(source, "__dlpack__") and not isinstance(source, type):
            return self._from_producer(source)
        if type(source).__name__ == "PyCapsule":
            return self._noted(_core.from_capsule(source, self._given))
        return _buffer.from_buffer(source)

    def take_named(self, sources: object, use: Use, operation: str) -> dict[str, _core.Tensor]:
        return take_each(sources, lambda source: self.take(source, use), operation)

    def stream_to_follow(self) -> _core.Stream | None:
        """For a copy: the caller's stream, else the first of a framework."""
        return self._given or next(filter(None, self._framework_streams), None)

    def stream_of_all_writes(self, target: _core.Device | None = None) -> _core.Stream | None:
        """For sharing: None, which waits for the whole device, unless every stream is known."""
        if given := self._given or _stream.parse(self._argument, target):
            return given
        return self.stream_to_follow() if all(self._framework_streams) else None

    def _stream_for(self, source: object, device: _core.Device) -> _core.Stream | None:
        self._given = self._given or _stream.parse(self._argument, device)
        if self._given and self._given.device.name == device.name:
            return self._given
        self._framework_streams.append(_stream.current(source, device))
        return self._framework_streams[-1]

    def _noted(self, tensor: _core.Tensor) -> _core.Tensor:
        if not tensor.device.is_host:
            self._stream_for(None, tensor.device)
        return tensor

    def _from_producer(self, source: Any) -> _core.Tensor:
        try:
            kind, index = source.__dlpack_device__()
            if kind in _DLPACK_HOST_TYPES:
                return _core.from_capsule(_capsule_of(source, {}), None)
            device = _core.device_from_dlpack(int(kind), index)
            # A producer that has no current stream orders its work before the one it is given.
            stream = self._stream_for(source, device) or _core.Stream.borrow(device, 0)
            capsule = _capsule_of(source, {"stream": _stream.to_dlpack(stream)})
            return _core.from_capsule(capsule, stream)
        except BufferError as error:
            raise Unsupported(f"the {type(source).__name__} cannot be exported: {error}") from error


def take_each(
    sources: object, take: Callable[[object], _Taken], operation: str
) -> dict[str, _Taken]:
    taken = {}
    for name, source in _check.named(sources, "the tensors").items():
        try:
            taken[name] = take(source)
        except _errors.Error as error:
            raise _errors.within(f'{operation}: tensor "{name}"', error) from error.__cause__
    return taken


def _capsule_of(source: Any, options: dict[str, int]) -> object:
    try:
        return source.__dlpack__(max_version=_DLPACK_VERSION, **options)
    except TypeError:  # A producer from before DLPack 1.0.
        return source.__dlpack__(**options)


def _from_numpy(numpy: Any, source: Any, use: Use) -> _core.Tensor:
    if isinstance(source, numpy.generic):
        if use is Use.WRITE:
            raise PermissionDenied("a NumPy scalar is immutable; pass an array of no dimensions")
        source = numpy.asarray(source)
        source.flags.writeable = False
    if (masked := sys.modules.get("numpy.ma")) and isinstance(source, masked.MaskedArray):
        raise Unsupported("the array's mask would be lost; pass its filled(), or its data and mask")
    return _buffer.from_numpy(source)
