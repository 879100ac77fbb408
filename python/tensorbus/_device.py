"""Devices, and the plugins that offer them."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from . import _check, _core

if TYPE_CHECKING:
    from ._kernel import Module


class DeviceProperties(NamedTuple):
    """`uuid` is the same in every process, however each numbers its devices.

    The fields after `memory_bytes` are zero on a device without kernels.
    """

    model: str
    uuid: str
    memory_bytes: int
    max_shared_bytes_per_block: int
    max_threads_per_block: int
    max_threads_per_multiprocessor: int
    max_blocks_per_multiprocessor: int
    multiprocessor_count: int
    max_grid: tuple[int, int, int]
    max_block: tuple[int, int, int]
    warp_width: int


class Device:
    """The host or one accelerator. It equals its name, such as "cuda:0"."""

    __slots__ = ("_native",)
    _native: _core.Device

    def __init__(self, name: object = "cpu") -> None:
        """Takes "cpu", "cuda:1", "cuda" for this thread's current one, or a torch.device."""
        self._native = parse(name)

    @property
    def name(self) -> str:
        """Such as "cpu" or "cuda:0"."""
        return self._native.name

    @property
    def type(self) -> str:
        """The "cuda" of "cuda:0"."""
        return self._native.type

    @property
    def index(self) -> int:
        """The 0 of "cuda:0", as this process numbers its devices."""
        return self._native.index

    @property
    def is_host(self) -> bool:
        """Whether this is "cpu"."""
        return self._native.is_host

    @property
    def properties(self) -> DeviceProperties:
        """What never changes about the device."""
        native = self._native.properties()
        values: list[Any] = [getattr(native, field) for field in DeviceProperties._fields]
        return DeviceProperties._make(tuple(v) if isinstance(v, list) else v for v in values)

    @property
    def capabilities(self) -> frozenset[str]:
        """What it offers beyond memory, copies and streams, such as "kernels" and "sharing"."""
        return frozenset(self._native.capabilities())

    def free_bytes(self) -> int:
        """What can be allocated now. On the host this respects the cgroup's limit."""
        return self._native.free_bytes()

    def synchronize(self) -> None:
        """Waits for all work that this process has queued on the device."""
        self._native.synchronize()

    def make_current(self) -> None:
        """Makes this the device that its bare type, such as "cuda", names on this thread."""
        self._native.make_current()

    def compile(
        self, source: str, options: Iterable[str] = (), name: str = "kernel", cache: bool = True
    ) -> Module:
        """Compiles and loads source in the kernel dialect.

        `options` go to the device's compiler, a word each, and `name` is what its log calls the
        source. `cache` says whether the cache on disk is read and written.
        """
        from ._kernel import compile_on  # Kernels take tensors, which need this module.

        return compile_on(self, source, options, name, cache)

    def __eq__(self, other: object) -> bool:
        return self.name == str(other) if isinstance(other, Device | str) else NotImplemented

    def __hash__(self) -> int:
        return hash(self.name)

    def __str__(self) -> str:
        return self.name

    def __repr__(self) -> str:
        return f"tensorbus.Device({self.name!r})"

    def __reduce__(self) -> tuple[object, ...]:
        return Device, (self.name,)


class PluginStatus(NamedTuple):
    """What became of one plugin: the devices that it offers, or the problem that leaves it none.

    `path` is None if the plugin is built in, or was not built.
    """

    name: str
    path: Path | None
    devices: list[Device]
    problem: str


def parse(value: object) -> _core.Device:
    if isinstance(value, _core.Device):
        return value
    if isinstance(value, Device):
        return value._native
    if isinstance(value, str):
        return _core.device(_check.text(value, "device"))
    torch = sys.modules.get("torch")
    if torch and isinstance(value, torch.device):
        return _core.device("cpu" if value.type == "cpu" else str(value))
    raise _check.wrong("device", 'a name such as "cuda:0", a Device or a torch.device', value)


def device(name: object) -> Device:
    """The device with this name."""
    return Device(name)


def devices() -> list[Device]:
    """The host and every accelerator. This starts each vendor's driver."""
    return [Device(native) for native in _core.devices()]


def plugins() -> list[PluginStatus]:
    """Every device plugin, working or not. This starts each vendor's driver."""
    return [
        PluginStatus(each.name, each.path, [Device(one) for one in each.devices], each.problem)
        for each in _core.plugins()
    ]
