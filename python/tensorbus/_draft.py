"""The Draft class."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NoReturn

from . import _check, _core, _dtype, _errors
from ._errors import NotFound, Unsupported
from ._tensor import Tensor


class Draft(Mapping[str, Tensor]):
    """A version being filled in place. Nobody sees it before it is committed.

    A `with` block commits it at the end, and aborts it on an exception. Dropping it aborts it.
    """

    def __init__(self, native: _core.Draft, name: str, tensor_names: Iterable[str]) -> None:
        self._native = native
        self._name = name
        # Names only: a tensor that is held at the commit makes the version live.
        self._tensor_names = dict.fromkeys(tensor_names)
        self._version: int | None = None
        self._aborted = False
        # The native draft is for one thread, and commits without the GIL.
        self._lock = threading.Lock()

    @property
    def version(self) -> int | None:
        """None until it has been committed."""
        return self._version

    def commit(self) -> int:
        """Waits for the GPU work that fills it, then makes it the name's next version.

        That version is live if the caller still holds one of its tensors, else frozen.
        """
        with self._lock:
            self._version = self._native.commit()
            return self._version

    def abort(self) -> None:
        """Gives it up. The name keeps the version that it has."""
        with self._lock:
            self._aborted = True
            self._native.abort()

    def __enter__(self) -> Draft:
        return self

    def __exit__(self, exception_type: object, *details: object) -> None:
        if self._version is not None or self._aborted:
            return
        if exception_type is None:
            self.commit()
        else:
            self.abort()

    def __getitem__(self, name: str) -> Tensor:
        if name not in self._tensor_names:
            raise NotFound(f'the draft of "{self._name}" has no tensor {name!r}')
        with self._lock:
            return Tensor(self._native.tensor(name))

    def __contains__(self, name: object) -> bool:
        return name in self._tensor_names

    def __iter__(self) -> Iterator[str]:
        return iter(self._tensor_names)

    def __len__(self) -> int:
        return len(self._tensor_names)

    # Mapping would compare tensors, which have no equality.
    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def __reduce__(self) -> NoReturn:
        raise Unsupported("a Draft cannot be pickled; commit it, and pass the Bus or a Snapshot")

    def __repr__(self) -> str:
        return f"<tensorbus.Draft of {self._name!r}, {len(self)} tensors>"


def parse_specs(specs: object, operation: str) -> dict[str, tuple[list[int], _core.DType]]:
    named = _check.named(specs, "specs")
    return {key: _spec(spec, f'{operation}: tensor "{key}"') for key, spec in named.items()}


def _spec(spec: Any, context: str) -> tuple[list[int], _core.DType]:
    try:
        if not isinstance(spec, tuple | list) or len(spec) != 2:
            raise _check.wrong("its spec", 'a pair such as ((2, 3), "float32")', spec)
        return _check.integers(spec[0], "shape"), _dtype.parse(spec[1])
    except _errors.Error as error:
        raise _errors.within(context, error) from None
