"""The collective that moves tensors from one layout into another."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from typing import Any, overload

from . import _check, _core, _device, _errors, _operands
from ._functions import view_of
from ._group import Group
from ._intake import Intake, Use
from ._layout import Layout, Mesh
from ._placements import Replicate
from ._sharded import Sharded, as_sharded, is_sharded, take_sharded
from ._tensor import Tensor


@overload
def reshard(
    group: Group,
    source: Mapping[str, object],
    to: Layout | Mapping[str, object],
    *,
    device: object = None,
    cast: bool = False,
    stream: object = None,
    timeout: float | None = None,
) -> dict[str, Sharded]: ...
@overload
def reshard(
    group: Group,
    source: Any,
    to: object,
    *,
    device: object = None,
    cast: bool = False,
    stream: object = None,
    timeout: float | None = None,
) -> Sharded: ...
def reshard(
    group: Group,
    source: object,
    to: object,
    *,
    device: object = None,
    cast: bool = False,
    stream: object = None,
    timeout: float | None = None,
) -> Sharded | dict[str, Sharded]:
    """Collective, for every rank of the group, even one that is in neither mesh.

    `source` is a Sharded or a DTensor. If `to` is a Layout, the result is in new memory on
    `device`: by default the source's, or the host for a rank that has none. With the layout and the
    device unchanged, it is the source's own memory. If `to` is a Sharded or a DTensor, it is
    written, and `cast` lets it have another of float32, float16 and bfloat16.

    `source` may be a dict. Then `to` is one Layout, or a dict with the same names. A plain tensor,
    on either side, counts as replicated over the group.
    """
    if not isinstance(group, Group):
        raise _check.wrong("group", "a tensorbus.Group", group)
    with _operands.reading("reshard", group._native):
        request = _Request(group, source, to, stream)
        target = None if device is None else _device.parse(device)
        options = _core.ReshardOptions(
            target, bool(cast), request.intake.stream_of_all_writes(target), _check.timeout(timeout)
        )
    results = request.run(group._native, options)
    return results[""] if request.is_lone else results


class _Request:
    """A lone tensor has the empty name."""

    def __init__(self, group: Group, source: object, to: object, stream: object) -> None:
        self._group = group
        self.is_lone = not isinstance(source, Mapping)
        self.intake = Intake(stream)
        self._sources: dict[str, Sharded] = {}
        self._targets: dict[str, Layout | Sharded] = {}
        self._native_sources: dict[str, _core.Sharded] = {}
        self._layouts: dict[str, _core.Layout] = {}
        self._given: dict[str, _core.Sharded] = {}
        for name, each in (
            {"": source} if self.is_lone else _check.named(source, "source")
        ).items():
            with _about("source", name):
                self._sources[name], self._native_sources[name] = self._take(each, Use.COPY_FROM)
        is_one = self.is_lone or isinstance(to, Layout)
        for name, each in (
            dict.fromkeys(self._sources, to) if is_one else _check.named(to, "to")
        ).items():
            with _about("destination", name):
                self._add_target(name, each)
        if self._layouts and self._given:
            raise _errors.InvalidArgument("to must hold only layouts, or only tensors to write")

    def _add_target(self, name: str, target: object) -> None:
        if isinstance(target, Layout):
            self._targets[name], self._layouts[name] = target, target._native
        else:
            self._targets[name], self._given[name] = self._take(target, Use.WRITE)

    def _take(self, value: object, use: Use) -> tuple[Sharded, _core.Sharded]:
        if is_sharded(value):
            sharded = as_sharded(value)
            return sharded, take_sharded(self.intake, sharded, use)
        local, layout, rank = self.intake.take(value, use), self._replicated, self._group.rank
        sharded = Sharded(value, local.shape, layout, rank)
        return sharded, _core.Sharded(local, sharded.global_shape, layout._native, rank)

    @cached_property
    def _replicated(self) -> Layout:
        return Layout(Mesh(range(self._group.size)), [Replicate()])

    def run(self, group: _core.Group, options: _core.ReshardOptions) -> dict[str, Sharded]:
        made = {}
        if self._given:
            _core.reshard_into(group, self._native_sources, self._given, self.is_lone, options)
        else:
            made = _core.reshard(group, self._native_sources, self._layouts, self.is_lone, options)
        return {name: self._result(name, made.get(name)) for name in self._sources}

    def _result(self, name: str, made: _core.Sharded | None) -> Sharded:
        source, target = self._sources[name], self._targets[name]
        if isinstance(target, Sharded):
            return target
        local = None
        if made is not None and (native := made.local) is not None:
            own = self._native_sources[name].local
            stays = own is not None and own.address == native.address
            local = view_of(source.local, native) if stays and native.size else Tensor(native)
        return Sharded(local, source.global_shape, target, source.rank)


@contextmanager
def _about(role: str, name: str) -> Iterator[None]:
    try:
        yield
    except _errors.Error as error:
        context = f'tensor "{name}": the {role}' if name else f"the {role}"
        raise _errors.within(context, error) from error.__cause__
