"""The Bus class."""

from __future__ import annotations

import builtins
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from . import _check, _core, _device, _draft, _listing, _stream, _writer
from ._destinations import take_state
from ._draft import Draft
from ._group import Group
from ._intake import Intake, Use
from ._listing import Description, Listing
from ._reader import Reader, TokenReader
from ._snapshot import Access, Snapshot
from ._writer import TokenWriter, Writer


class Bus:
    """A set of names that processes share.

    It is safe to use from many threads, reconnects in a forked child, and pickles as a reference.
    Timeouts are in seconds, and None is for ever.
    """

    def __init__(
        self, directory: _check.PathLike | None = None, timeout: float | None = 10
    ) -> None:
        """Connects, starting the keeper if need be. `timeout` covers that only.

        The default directory is $TENSORBUS_DIR, else /tmp/tensorbus-UID.
        """
        self._native = _core.connect(_check.directory(directory), _check.timeout(timeout))

    @property
    def directory(self) -> Path:
        """Processes that use the same directory see the same names."""
        return self._native.directory

    def publish(
        self,
        name: str,
        tensors: Mapping[str, object],
        device: object = None,
        copy: bool = True,
        persist: bool = False,
        writable: bool = False,
        metadata: Mapping[str, str] | None = None,
        part: int = 0,
        parts: int = 1,
        step: int | None = None,
        run: str = "",
        checksum: bool = False,
        stream: object = None,
    ) -> int:
        """Makes the tensors the name's next version, atomically, and returns its number.

        With `parts`, the version appears once that many parts of one `step` and one `run` are in.
        Nobody waits for that: a part that is not the last returns 0.

        Args:
            tensors: DLPack or buffer objects, `Sharded` or DTensors, by name. Tied ones stay one
                storage.
            device: Where the copy goes. By default each tensor stays on its own device.
            copy: False shares the caller's own memory, or fails. Readers then see later writes.
            persist: Keeps the name after this Bus closes or its process ends.
            writable: Lets readers open it for writing.
            run: Names this start of the trainer, alike on all ranks. Without it, the Bus objects
                that made the last version are taken for one run, and all others for another.
            checksum: Readers raise Corrupt if the bytes are no longer those that were published.
            stream: Where the tensors are being written. By default that is the current stream of
                their framework; if they have none, all work on their devices is waited for.
        """
        name = _check.text(name, "name")
        options = _version_options(device, persist, writable, metadata)
        _place(options, part, parts, step, run)
        options.copy, options.checksum = bool(copy), bool(checksum)
        intake = Intake(stream)
        taken = take_state(
            intake, tensors, Use.COPY_FROM if copy else Use.SHARE, f'publish "{name}"'
        )
        options.stream = intake.stream_of_all_writes(options.device)
        return self._native.publish(name, taken, options)

    def create(
        self,
        name: str,
        specs: Mapping[str, tuple[Sequence[int], object]],
        device: object = "cpu",
        persist: bool = False,
        writable: bool = False,
        metadata: Mapping[str, str] | None = None,
        part: int = 0,
        parts: int = 1,
        step: int | None = None,
        run: str = "",
        stream: object = None,
    ) -> Draft:
        """Allocates a version, of unspecified contents, to be filled in place.

        `specs` gives a (shape, dtype) for each name. The commit waits for `stream`, or by default
        for all work on the device. The other options are those of `publish`.
        """
        name = _check.text(name, "name")
        options = _version_options(device, persist, writable, metadata)
        _place(options, part, parts, step, run)
        options.stream = _stream.parse(stream, options.device)
        parsed = _draft.parse_specs(specs, f'create "{name}"')
        return Draft(self._native.create(name, parsed, options), name, parsed)

    def load(
        self,
        name: str,
        path: _check.PathLike,
        device: object = "cpu",
        persist: bool = True,
        writable: bool = False,
        metadata: Mapping[str, str] | None = None,
        part: int = 0,
        parts: int = 1,
        step: int | None = None,
        run: str = "",
        progress: Callable[[int, int], object] | None = None,
    ) -> int:
        """Publishes a safetensors file, or a folder of them, and returns the version.

        `metadata` is added to the checkpoint's own. `progress(done, total)` is told of bytes, and
        may raise to cancel. The other options are those of `publish`.
        """
        name = _check.text(name, "name")
        _check.optional_callback(progress, "progress")
        options = _version_options(device, persist, writable, metadata)
        _place(options, part, parts, step, run)
        return self._native.load(name, _check.path(path, "path"), options, progress)

    def open(
        self,
        name: str,
        version: int | None = None,
        newer_than: int | None = None,
        writable: bool = False,
        private: bool | Iterable[str] = (),
        timeout: float | None = 0,
    ) -> Snapshot:
        """Maps the name's newest version.

        Args:
            version: Accepts exactly this version.
            newer_than: Accepts only a later version than this.
            writable: Writes reach every process. The publisher must have allowed it.
            private: True, or the names of the tensors whose writes stay local: copy-on-write for
                frozen host memory, else a copy.
            timeout: 0 raises NotFound at once. Anything longer waits, then raises Timeout.
        """
        access = Access(bool(writable), _check.private(private))
        options = _open_options(access)
        options.version = _check.optional_integer(version, "version", _check.UINT64)
        options.newer_than = _check.optional_integer(newer_than, "newer_than", _check.UINT64)
        native = self._native.open(_check.text(name, "name"), options, _check.timeout(timeout))
        return Snapshot(native, self, access)

    def open_or_create(
        self,
        name: str,
        make: Callable[[], object],
        writable: bool = False,
        private: bool | Iterable[str] = (),
        timeout: float | None = None,
    ) -> Snapshot:
        """Opens the name. If it is absent, one of the racing processes first calls `make()`.

        `make` must publish the name. The others wait for up to `timeout`; if that one dies or
        raises, another takes over.
        """
        _check.callback(make, "make")
        access = Access(bool(writable), _check.private(private))
        native = self._native.open_or_create(
            _check.text(name, "name"), make, _open_options(access), _check.timeout(timeout)
        )
        return Snapshot(native, self, access)

    def writer(
        self,
        name: str,
        capacity: int = 1 << 20,
        readers: int = 1,
        on_full: Literal["block", "drop"] = "block",
    ) -> Writer:
        """Starts a new channel. Raises AlreadyExists while another writer has the name open.

        Args:
            capacity: The bytes that may be in flight, and so the most in one message.
            readers: Each gets every message, including those sent before it came.
            on_full: What `send` does when the slowest reader has left no room.
        """
        options = _writer.ring_options(capacity, readers, on_full)
        return Writer(self._native, _check.text(name, "name"), options)

    def reader(self, name: str, index: int = 0, timeout: float | None = 10) -> Reader:
        """Takes one of a channel's places, at the first message that it has not consumed.

        `timeout` covers waiting for the channel, and for the last reader with this index to go.
        An index that has seen the channel's end waits for the next channel of that name.
        """
        index = _check.integer(index, "index", _check.INT32)
        return Reader(self._native, _check.text(name, "name"), index, timeout)

    def token_writer(
        self,
        name: str,
        max_batch: int = 256,
        max_tokens: int = 6,
        enabled: bool = True,
        device: object = None,
        capacity: int = 1 << 20,
        readers: int = 1,
        on_full: Literal["block", "drop"] = "block",
    ) -> TokenWriter:
        """Starts a channel of decoding steps. The last three options are those of `writer`.

        Args:
            max_batch: The most slots in a step.
            max_tokens: The most tokens for one slot.
            enabled: False gives a writer that does nothing, so every rank can run the same code.
            device: Prepares for steps from this device now, so that the first send does not.
        """
        options = _core.TokenWriterOptions(
            _check.integer(max_batch, "max_batch", _check.INT32),
            _check.integer(max_tokens, "max_tokens", _check.INT32),
            bool(enabled),
            _device.parse(device) if enabled and device is not None else None,
            _writer.ring_options(capacity, readers, on_full),
        )
        return TokenWriter(self._native, _check.text(name, "name"), options, bool(enabled))

    def token_reader(self, name: str, index: int = 0, timeout: float | None = 10) -> TokenReader:
        """As `reader`, for a channel of decoding steps."""
        index = _check.integer(index, "index", _check.INT32)
        return TokenReader(self._native, _check.text(name, "name"), index, timeout)

    def join(self, name: str | bytes, rank: int, size: int, timeout: float | None = 60) -> Group:
        """Waits until all ranks have joined. The group then needs neither this Bus nor its keeper.

        `name` may be the bytes that `unique_id` gave one of the ranks. It is apart from the names
        of snapshots and channels, and free again once any rank is gone.
        """
        rank = _check.integer(rank, "rank", _check.INT32)
        size = _check.integer(size, "size", _check.INT32)
        key = _check.text(name, "name") if isinstance(name, str) else _id_bytes(name)
        return Group(_core.join(self._native, key, rank, size, timeout))

    def list(self) -> builtins.list[Listing]:
        """Every name on the bus."""
        return [_listing.listing(native) for native in self._native.listings()]

    def describe(self, name: str) -> Description:
        """A name's listing, metadata and tensors, without opening it."""
        return _listing.description(self._native.describe(_check.text(name, "name")))

    def remove(self, name: str, after_readers: int = 0, timeout: float | None = None) -> None:
        """Removes the name. Readers keep what they have opened.

        With `after_readers`, it first waits until that many Bus objects have opened the version
        and none still holds it. On Timeout the name stays. After publishing a part, that is the
        version which the part joins, whichever rank removes it. A part of this Bus's that still
        waits for the others is withdrawn: at the timeout, or at once without `after_readers`.
        """
        readers = _check.integer(after_readers, "after_readers", _check.UINT32)
        self._native.remove(_check.text(name, "name"), readers, _check.timeout(timeout))

    def close(self) -> None:
        """Closes this Bus's writers, and ends the names that it published without `persist`.

        Garbage collection does not. A `with` block that an exception leaves aborts the writers.
        """
        self._native.close()

    def __enter__(self) -> Bus:
        return self

    def __exit__(self, exception_type: object, *details: object) -> None:
        if exception_type is not None:
            _writer.abort_those_of(self._native)
        self.close()

    def __reduce__(self) -> tuple[object, ...]:
        return Bus, (str(self.directory),)

    def __repr__(self) -> str:
        return f"tensorbus.Bus({str(self.directory)!r})"


def stop(directory: _check.PathLike | None = None, timeout: float | None = 10) -> bool:
    """Removes every name and ends the keeper. Returns False if none was running."""
    return _core.stop(_check.directory(directory), _check.timeout(timeout))


def _id_bytes(value: Any) -> bytes:
    """A broadcast may have left them in an array."""
    try:
        return bytes(memoryview(value))
    except TypeError:
        raise _check.wrong("name", "a str, or the bytes of a unique_id", value) from None


def _version_options(
    device: object, persist: bool, writable: bool, metadata: object
) -> _core.PublishOptions:
    options = _core.PublishOptions()
    options.device = None if device is None else _device.parse(device)
    options.persist = bool(persist)
    options.writable = bool(writable)
    options.metadata = _check.metadata(metadata)
    return options


def _place(
    options: _core.PublishOptions, part: object, parts: object, step: object, run: object
) -> None:
    options.part = _check.integer(part, "part", _check.INT32)
    options.parts = _check.integer(parts, "parts", _check.INT32)
    options.step = _check.optional_integer(step, "step")
    options.run = _check.text(run, "run")


def _open_options(access: Access) -> _core.OpenOptions:
    options = _core.OpenOptions()
    options.writable = access.writable
    if isinstance(access.private, bool):
        options.private_all = access.private
    else:
        options.private_tensors = [*access.private]
    return options
