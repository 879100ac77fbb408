"""Each error is a tensorbus.Error and also the built-in error that fits it."""


class Error(Exception):
    """The base of every error. Its text gives the operation, the object and the remedy."""


class NotFound(Error, KeyError):
    """A name, version, tensor, file or device is not there."""

    def __str__(self) -> str:
        # KeyError would quote the whole message.
        return Exception.__str__(self)


class AlreadyExists(Error, FileExistsError):
    """Somebody else has the name."""


class Timeout(Error, TimeoutError):
    """A wait reached its deadline."""


class Closed(Error, EOFError):
    """The object has been closed."""


class PeerDied(Error, ConnectionError):
    """A process that the operation needed has died."""


class InvalidArgument(Error, ValueError):
    """An argument is wrong."""


class Unsupported(Error, NotImplementedError):
    """The request makes sense, but this memory, device or build cannot meet it."""


class OutOfMemory(Error, MemoryError):
    """The host or a device has too little memory free."""


class PermissionDenied(Error, PermissionError):
    """The bus is another user's, or the memory is read-only."""


class Corrupt(Error, ValueError):
    """A file or a message is truncated or contradicts itself."""


class DeviceError(Error, RuntimeError):
    """An accelerator or its driver failed."""


# In the order of ErrorKind in error.hpp.
_BY_KIND: tuple[type[Error], ...] = (
    Error,
    NotFound,
    AlreadyExists,
    Timeout,
    Closed,
    PeerDied,
    InvalidArgument,
    Unsupported,
    OutOfMemory,
    PermissionDenied,
    Corrupt,
    DeviceError,
)


def type_of(kind: int) -> type[Error]:
    """The class that the native module raises for a C++ error of this kind."""
    return _BY_KIND[kind] if kind < len(_BY_KIND) else Error


def within(context: str, error: Error) -> Error:
    """The same error, told with the operation that met it."""
    return type(error)(f"{context}: {error}")
