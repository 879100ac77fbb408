"""A vendor's own allocator and IPC calls, reached without the library's core."""

import ctypes
from ctypes import CFUNCTYPE, c_char_p, c_int32, c_int64, c_uint8, c_uint64, c_void_p

import tensorbus as tb
from support_sim import Sim


class _Export(ctypes.Structure):
    _fields_ = (
        ("size", c_uint64),
        ("base", c_void_p),
        ("bytes", c_uint64),
        ("descriptor", c_int64),
        ("handle", c_uint8 * 64),
    )


class SimVendor:
    """Calls the plugin's table, whose offsets are frozen."""

    _FIRST_ENTRY, _EXPORT_POINTER, _OPEN_HANDLE = 40, 28, 29

    def __init__(self):
        (plugin,) = (plugin for plugin in tb.plugins() if plugin.name == "sim")
        entry = ctypes.CDLL(str(plugin.path)).tb_plugin_entry
        entry.restype = c_void_p
        self._entries = (c_void_p * 64).from_address(entry() + self._FIRST_ENTRY)

    def allocate(self, count):
        return Sim().allocate(0, count)

    def handle_of(self, address):
        export = CFUNCTYPE(c_int32, c_int32, c_void_p, c_void_p)(
            self._entries[self._EXPORT_POINTER]
        )
        result = _Export(size=ctypes.sizeof(_Export))
        assert export(0, address, ctypes.byref(result)) == 0
        return bytes(result.handle)

    def open(self, handle):
        call = CFUNCTYPE(c_int32, c_int32, c_char_p, c_void_p)(self._entries[self._OPEN_HANDLE])
        address = c_void_p()
        assert call(0, handle, ctypes.byref(address)) == 0
        return address.value


class CudaVendor:
    """Makes the runtime calls that FastDeploy makes."""

    def __init__(self):
        from cupy.cuda import runtime

        self.allocate = runtime.malloc
        self.handle_of = runtime.ipcGetMemHandle
        self.open = runtime.ipcOpenMemHandle


def vendor_of(device):
    return CudaVendor() if device.startswith("cuda") else SimVendor()
