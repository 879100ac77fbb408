"""What the bus says of a name. Asking maps nothing and does not count as reading."""

from typing import NamedTuple

from . import _core


class Listing(NamedTuple):
    """A name's newest version.

    Tied tensors count once in `nbytes`. Devices are as the publisher numbers them. Process ids are
    for people to read: each is as that process sees it. For `copied`, see `Snapshot.copied`.
    """

    name: str
    version: int
    step: int | None
    tensor_count: int
    nbytes: int
    devices: list[str]
    persist: bool
    writable: bool
    live: bool
    copied: bool
    publisher_alive: bool
    publisher_pid: int
    reader_pids: list[int]


class TensorInfo(NamedTuple):
    """One tensor of a version."""

    name: str
    shape: tuple[int, ...]
    dtype: str
    device: str
    nbytes: int


class Description(NamedTuple):
    """A Listing, with the version's metadata and tensors."""

    listing: Listing
    metadata: dict[str, str]
    tensors: list[TensorInfo]


def listing(native: _core.Listing) -> Listing:
    return Listing._make(getattr(native, field) for field in Listing._fields)


def description(native: _core.Description) -> Description:
    tensors = [
        TensorInfo(each.name, tuple(each.shape), each.dtype.name, each.device, each.nbytes)
        for each in native.tensors
    ]
    return Description(listing(native.listing), native.metadata, tensors)
