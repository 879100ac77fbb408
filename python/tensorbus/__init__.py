"""Share named tensors between processes without copying them, on CPU and GPU.

    bus = tensorbus.Bus()
    bus.publish("model", {"w": weights})           # in one process
    numpy.from_dlpack(bus.open("model")["w"])      # in another

Importing this package imports no framework. The helpers for PyTorch are in `tensorbus.torch`.
"""

from . import _core, fastdeploy
from ._bus import Bus, stop
from ._context import Context
from ._core import Message, Step, StepArray
from ._destinations import Destinations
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
from ._group import Group, init, unique_id
from ._kernel import Kernel, Module, include_directory
from ._layout import Box, Layout, Mesh
from ._listing import ChannelStatus, Description, Listing, ReaderStatus, TensorInfo
from ._placements import Partial, Replicate, Shard
from ._plan import Piece, Plan, plan
from ._reader import Reader, TokenReader
from ._remote import RemoteBus, RemoteSnapshot, Server
from ._reshard import reshard
from ._sharded import Sharded, as_sharded
from ._snapshot import Snapshot
from ._stream import Stream
from ._tensor import Tensor
from ._writer import Claim, SlotState, TokenWriter, Writer

__version__: str = _core.version()

__all__ = [
    "AlreadyExists",
    "Box",
    "Bus",
    "ChannelStatus",
    "Claim",
    "Closed",
    "Context",
    "Corrupt",
    "Description",
    "Destinations",
    "Device",
    "DeviceError",
    "DeviceProperties",
    "Draft",
    "Error",
    "Group",
    "InvalidArgument",
    "Kernel",
    "Layout",
    "Listing",
    "Mesh",
    "Message",
    "Module",
    "NotFound",
    "OutOfMemory",
    "Partial",
    "PeerDied",
    "PermissionDenied",
    "Piece",
    "Plan",
    "PluginStatus",
    "Reader",
    "ReaderStatus",
    "RemoteBus",
    "RemoteSnapshot",
    "Replicate",
    "Server",
    "Shard",
    "Sharded",
    "SlotState",
    "Snapshot",
    "Step",
    "StepArray",
    "Stream",
    "Tensor",
    "TensorInfo",
    "Timeout",
    "TokenReader",
    "TokenWriter",
    "Unsupported",
    "Writer",
    "as_sharded",
    "as_tensor",
    "copy",
    "device",
    "devices",
    "empty",
    "fastdeploy",
    "fill_bytes",
    "from_blob",
    "include_directory",
    "init",
    "plan",
    "plugins",
    "reshard",
    "stop",
    "unique_id",
]

# Tracebacks and pickles then give the public name, which stays when a private module moves. The
# native classes keep theirs, by which the stub's generator finds them.
for _name in __all__:
    if isinstance(globals()[_name], type) and globals()[_name].__module__ != _core.__name__:
        globals()[_name].__module__ = __name__
