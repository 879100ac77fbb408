"""Compiled modules, and their kernels."""

from collections.abc import Iterable
from pathlib import Path
from typing import NoReturn

from . import _arguments, _check, _core
from ._device import Device
from ._errors import InvalidArgument, Unsupported


class Module:
    """Compiled source, loaded on one device. Get one from `Device.compile`."""

    __slots__ = ("_native",)

    def __init__(self, native: _core.Module) -> None:
        if not isinstance(native, _core.Module):
            raise InvalidArgument("a Module is made by Device.compile")
        self._native = native

    def kernel(self, name: str) -> "Kernel":
        """The kernel with this name."""
        return Kernel(self, name)

    @property
    def device(self) -> Device:
        """The device that it is loaded on."""
        return Device(self._native.device)

    @property
    def log(self) -> str:
        """The compiler's warnings."""
        return self._native.log.decode(errors="backslashreplace")

    @property
    def cached(self) -> bool:
        """Whether it came from the cache on disk."""
        return self._native.cached

    def __reduce__(self) -> NoReturn:
        raise _not_pickled(self)

    def __repr__(self) -> str:
        return f"<tensorbus.Module on {self.device}>"


class Kernel(_core.Launcher):
    """A kernel of a module, which it keeps loaded. Any thread may launch it."""

    __slots__ = ("_device",)

    def __init__(self, module: Module, name: str) -> None:
        if not isinstance(module, Module):
            raise InvalidArgument("a Kernel is made by Module.kernel")
        super().__init__(module._native, _check.text(name, "the kernel's name"), _arguments)
        self._device = module.device

    @property
    def device(self) -> Device:
        """The device that runs it."""
        return self._device

    def __reduce__(self) -> NoReturn:
        raise _not_pickled(self)

    def __repr__(self) -> str:
        return f"<tensorbus.Kernel {self.name} on {self.device}>"


def include_directory() -> Path:
    """The folder to give a compiler with -I, for headers such as <tensorbus/device/group.cuh>."""
    return (Path(__file__).parent / "include").resolve()


def _not_pickled(value: object) -> Unsupported:
    return Unsupported(
        f"a {type(value).__name__} cannot be pickled; pass its source, which the cache makes "
        "quick to compile again"
    )


def compile_on(device: Device, source: str, options: object, name: str, cache: bool) -> Module:
    if isinstance(options, str | bytes) or not isinstance(options, Iterable):
        raise _check.wrong("options", 'a list of words, such as ["-DWIDTH=4"]', options)
    words = [_check.text(word, "each option") for word in options]
    source, name = _check.text(source, "source"), _check.text(name, "name")
    return Module(_core.compile(device._native, source, words, name, bool(cache)))
