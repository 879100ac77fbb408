"""Snapshots and channels on other hosts."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NoReturn

from . import _check, _core, _device
from ._bus import Bus
from ._errors import Closed, InvalidArgument, Unsupported
from ._held import HeldVersion
from ._reader import Reader, TokenReader


class Server:
    """Lets those who know the secret read every name on a bus, until it is closed or collected."""

    def __init__(self, bus: Bus, address: str, secret: str | None = None) -> None:
        """Listens at "HOST:PORT", on threads of its own. With port 0 the system chooses one.

        The default secret is $TENSORBUS_SECRET, else what is in the file $TENSORBUS_SECRET_FILE.
        """
        self._native = _core.listen(
            _native_bus(bus), _check.text(address, "address"), _secret(secret)
        )

    @property
    def address(self) -> str:
        """With the port that it has."""
        return self._native.address

    def close(self) -> None:
        """Its clients get PeerDied."""
        self._native.close()

    def __enter__(self) -> Server:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> NoReturn:
        raise Unsupported("a Server cannot be pickled; pass its address")

    def __repr__(self) -> str:
        return f"<tensorbus.Server on {self.address}>"


class RemoteBus:
    """The bus that a Server offers, or those of the several hosts that a trainer runs on.

    It is safe to use from many threads, and connects again after a failure. A forked child
    cannot use it.
    """

    def __init__(
        self, addresses: str | Sequence[str], secret: str | None = None, timeout: float | None = 10
    ) -> None:
        """`timeout` covers connecting, and then each silence of a host. `secret` is as Server's."""
        listed = addresses if isinstance(addresses, list | tuple) else [addresses]
        self._addresses = [_check.text(address, "an address") for address in listed]
        self._dialed: _core.RemoteBus | None = _core.dial(
            self._addresses, _secret(secret), _check.timeout(timeout)
        )

    @property
    def _native(self) -> _core.RemoteBus:
        dialed = self._dialed
        if dialed is None:
            raise Closed("the RemoteBus is closed")
        return dialed

    def open(
        self, name: str, *, newer_than: int | None = None, timeout: float | None = 0
    ) -> RemoteSnapshot:
        """As `Bus.open`. Of several hosts, it joins versions that have one step and one run."""
        newer_than = _check.optional_integer(newer_than, "newer_than", _check.UINT64)
        name = _check.text(name, "name")
        return RemoteSnapshot(self._native.open(name, newer_than, _check.timeout(timeout)))

    def reader(self, name: str, index: int = 0, timeout: float | None = 10) -> Reader:
        """As `Bus.reader`, on the first host. Losing that host ends it with PeerDied."""
        index = _check.integer(index, "index", _check.INT32)
        return Reader(self._native, _check.text(name, "name"), index, timeout)

    def token_reader(self, name: str, index: int = 0, timeout: float | None = 10) -> TokenReader:
        """As `reader`, for a channel of decoding steps."""
        index = _check.integer(index, "index", _check.INT32)
        return TokenReader(self._native, _check.text(name, "name"), index, timeout)

    def close(self) -> None:
        """Its snapshots, readers and calls under way go on. Its connections end with the last."""
        self._dialed = None

    def __enter__(self) -> RemoteBus:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> NoReturn:
        raise Unsupported("a RemoteBus cannot be pickled, as it holds a secret; pass its addresses")

    def __repr__(self) -> str:
        return f"tensorbus.RemoteBus({self._addresses!r})"


class RemoteSnapshot(HeldVersion[_core.RemoteSnapshot]):
    """One version of a name on other hosts, which hold it until this is closed or collected.

    If a transfer fails or is interrupted, open the name again.
    """

    @property
    def specs(self) -> dict[str, tuple[tuple[int, ...], str]]:
        """The global shape and the dtype of each tensor."""
        specs = self._opened().specs()
        return {name: (tuple(shape), dtype.name) for name, (shape, dtype) in specs.items()}

    def pull(
        self,
        bus: Bus,
        name: str | None = None,
        device: object = "cpu",
        persist: bool = True,
        progress: Callable[[int, int], object] | None = None,
    ) -> int:
        """Makes a copy the name's next version on that bus, atomically, and returns its number.

        `name` is by default the one that it has. The other options are those of `Bus.load`.
        """
        _check.optional_callback(progress, "progress")
        name = None if name is None else _check.text(name, "name")
        place = _device.parse(device)
        return self._opened().pull(_native_bus(bus), name, place, bool(persist), progress)

    def __reduce__(self) -> NoReturn:
        raise Unsupported("a RemoteSnapshot cannot be pickled; open it in the process that reads")

    def __repr__(self) -> str:
        return f"<tensorbus.RemoteSnapshot {self._name!r} version {self._version}>"


def _native_bus(bus: object) -> _core.Bus:
    if not isinstance(bus, Bus):
        raise _check.wrong("bus", "a Bus", bus)
    return bus._native


def _secret(secret: object) -> str | None:
    """The usual checks would quote it in their errors."""
    if secret is None or (isinstance(secret, str) and secret.isprintable()):
        return secret
    raise InvalidArgument("secret must be a str of printable characters, or None")
