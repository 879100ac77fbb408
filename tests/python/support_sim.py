"""The sim plugin's control API, which plays the vendor's runtime in tests."""

import contextlib
import ctypes
from ctypes import c_char_p, c_int32, c_uint8, c_uint64, c_void_p

import tensorbus as tb

_SIGNATURES = {
    "allocate": (c_void_p, [c_int32, c_uint64]),
    "free": (None, [c_int32, c_void_p]),
    "fill": (c_int32, [c_int32, c_void_p, c_uint8, c_uint64, c_void_p]),
    "copy": (c_int32, [c_int32, c_void_p, c_void_p, c_uint64, c_int32, c_void_p]),
    "hold": (c_void_p, [c_int32, c_void_p]),
    "release": (None, [c_void_p]),
    "begin_capture": (c_int32, [c_int32, c_void_p]),
    "end_capture": (c_void_p, [c_int32, c_void_p]),
    "replay": (c_int32, [c_int32, c_void_p, c_void_p]),
    "fail": (None, [c_char_p, c_int32, c_int32]),
    "synchronize": (c_int32, [c_int32]),
    "mapped_bytes": (c_uint64, [c_int32]),
}


class Sim:
    """The functions of plugins/sim/sim.h, without their tb_sim_ prefix."""

    HOST_TO_DEVICE, DEVICE_TO_HOST, DEVICE_TO_DEVICE = range(3)

    def __init__(self):
        (plugin,) = (plugin for plugin in tb.plugins() if plugin.name == "sim")
        library = ctypes.CDLL(str(plugin.path))
        self._functions = {name: getattr(library, f"tb_sim_{name}") for name in _SIGNATURES}
        for name, function in self._functions.items():
            function.restype, function.argtypes = _SIGNATURES[name]

    def __getattr__(self, name):
        if name not in _SIGNATURES:
            raise AttributeError(name)
        return self._functions[name]

    def fail(self, entry, skip, status):
        self._functions["fail"](entry.encode() if isinstance(entry, str) else entry, skip, status)

    @contextlib.contextmanager
    def held(self, device, stream):
        """Keeps the work that is queued on the stream inside the block from starting."""
        hold = self.hold(device, stream)
        try:
            yield
        finally:
            self.release(hold)
