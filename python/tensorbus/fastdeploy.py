"""FastDeploy's way of exporting one GPU tensor, under FastDeploy's names, and its token queues.

Either side of an existing deployment can move to tensorbus first.
"""

from collections.abc import Sequence

from . import _check, _core, _device, _dtype, _errors
from ._intake import Intake, Use
from ._tensor import Tensor
from ._token_queue import QueueReader, QueueStep, QueueWriter, queue_key, remove_queue

__all__ = [
    "QueueReader",
    "QueueStep",
    "QueueWriter",
    "queue_key",
    "remove_queue",
    "set_data_ipc",
    "share_external_data",
    "unset_data_ipc",
]

# Pickles then give the public name.
QueueReader.__module__ = QueueStep.__module__ = QueueWriter.__module__ = __name__


def set_data_ipc(tensor: object, name: str, stream: object = None) -> None:
    """Writes the record for a contiguous tensor that starts a cudaMalloc block.

    It first waits for `stream`, as `Bus.publish` does. The tensor is kept alive until
    `unset_data_ipc`.
    """
    name = _check.text(name, "name")
    intake = Intake(stream)
    try:
        native = intake.take(tensor, Use.SHARE)
    except _errors.Error as error:
        raise _errors.within(f'set_data_ipc "{name}"', error) from error.__cause__
    _core.set_data_ipc(native, name, intake.stream_of_all_writes())


def share_external_data(
    name: str, shape: Sequence[int], dtype: object, device: object = "cuda"
) -> Tensor:
    """Opens the tensor that a record names, writable. The record has no shape, dtype or device."""
    name, lengths = _check.text(name, "name"), _check.integers(shape, "shape")
    return Tensor(
        _core.share_external_data(name, lengths, _dtype.parse(dtype), _device.parse(device))
    )


def unset_data_ipc(name: str) -> None:
    """Removes a record, whoever wrote it."""
    _core.unset_data_ipc(_check.text(name, "name"))
