"""What the bus says of a name. Asking maps nothing and does not count as reading."""

from typing import NamedTuple

from . import _core, _published
from ._layout import Layout


class ReaderStatus(NamedTuple):
    """One of a channel's places: the messages that it has not consumed, and who has it, if any."""

    backlog: int
    pid: int | None


class ChannelStatus(NamedTuple):
    """A channel. Its `state` is "open", "closed", or "broken" if its writer died or aborted."""

    has_steps: bool
    state: str
    capacity: int
    sent: int
    dropped: int
    readers: list[ReaderStatus]


class Listing(NamedTuple):
    """A name's newest version.

    Tied tensors count once in `nbytes`. Devices are as the publisher numbers them. Process ids are
    for people to read: each is as that process sees it. For `copied`, see `Snapshot.copied`.
    `channel` is None for a snapshot. A channel's publisher is its writer.
    """

    name: str
    version: int
    step: int | None
    parts: int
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
    channel: ChannelStatus | None


class TensorInfo(NamedTuple):
    """One tensor of a version.

    A sharded one has a `layout`, its global shape and size, and its devices joined by commas.
    """

    name: str
    shape: tuple[int, ...]
    dtype: str
    device: str
    nbytes: int
    layout: Layout | None = None


class Description(NamedTuple):
    """A Listing, with the version's metadata and tensors."""

    listing: Listing
    metadata: dict[str, str]
    tensors: list[TensorInfo]


def listing(native: _core.Listing) -> Listing:
    fields = {field: getattr(native, field) for field in Listing._fields}
    fields["channel"] = native.channel and _channel_status(native.channel)
    return Listing(**fields)


def _channel_status(native: _core.ChannelStatus) -> ChannelStatus:
    readers = [ReaderStatus(each.backlog, each.pid) for each in native.readers]
    return ChannelStatus(
        native.has_steps, native.state, native.capacity, native.sent, native.dropped, readers
    )


def _tensor_info(native: _core.TensorInfo) -> TensorInfo:
    layout = None if native.layout is None else _published.layout_of(native.layout)
    shape = tuple(native.shape)
    return TensorInfo(native.name, shape, native.dtype.name, native.device, native.nbytes, layout)


def description(native: _core.Description) -> Description:
    tensors = [_tensor_info(each) for each in native.tensors]
    return Description(listing(native.listing), native.metadata, tensors)
