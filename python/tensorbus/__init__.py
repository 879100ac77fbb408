"""Share named tensors between processes without copying them, on CPU and GPU.

    bus = tensorbus.Bus()
    bus.publish("model", {"w": weights})           # in one process
    numpy.from_dlpack(bus.open("model")["w"])      # in another

Importing this package imports no framework. The helpers for PyTorch are in `tensorbus.torch`.
"""

from . import _core, fastdeploy
from ._bus import Bus, stop
from ._device import Device, DeviceProperties, PluginStatus, device, devices, plugins
from ._draft import Draft
from ._errors import (
    AlreadyExists,
    Closed,
    Corrupt,
    DeviceError,
    Error,
    InvalidArgument,
    NotFound,
    OutOfMemory,
    PeerDied,
    PermissionDenied,
    Timeout,
    Unsupported,
)
from ._functions import as_tensor, copy, empty, fill_bytes, from_blob
from ._kernel import Kernel, Module
from ._listing import Description, Listing, TensorInfo
from ._snapshot import Snapshot
from ._stream import Stream
from ._tensor import Tensor

__version__: str = _core.version()

__all__ = [
    "AlreadyExists",
    "Bus",
    "Closed",
    "Corrupt",
    "Description",
    "Device",
    "DeviceError",
    "DeviceProperties",
    "Draft",
    "Error",
    "InvalidArgument",
    "Kernel",
    "Listing",
    "Module",
    "NotFound",
    "OutOfMemory",
    "PeerDied",
    "PermissionDenied",
    "PluginStatus",
    "Snapshot",
    "Stream",
    "Tensor",
    "TensorInfo",
    "Timeout",
    "Unsupported",
    "as_tensor",
    "copy",
    "device",
    "devices",
    "empty",
    "fastdeploy",
    "fill_bytes",
    "from_blob",
    "plugins",
    "stop",
]

# Tracebacks and pickles then give the public name, which stays when a private module moves.
for _name in __all__:
    if isinstance(globals()[_name], type):
        globals()[_name].__module__ = __name__
