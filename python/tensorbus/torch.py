"""Helpers for PyTorch: state dicts, modules on shared weights, a memory pool, and `send`.

Importing this module also registers "tensorbus" as a back end of torch.distributed.
"""

import ctypes
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import torch

from . import _check, _core
from ._errors import InvalidArgument, NotFound, Unsupported
from ._snapshot import Snapshot
from ._torch_operator import send

__all__ = ["attach", "memory_pool", "send", "state_dict", "tensors"]

_Module = TypeVar("_Module", bound=torch.nn.Module)

if torch.distributed.is_available():
    from . import _torch_backend

    _torch_backend.register()


def state_dict(snapshot: Snapshot) -> dict[str, torch.Tensor]:
    """The snapshot's tensors as PyTorch's. Tied names get the same tensor.

    Host tensors that are not already writable are private, so a write stays in this process: they
    are copy-on-write if the version is frozen, and copies if it is live. GPU tensors are never
    copied, and must not be written unless they were opened `writable` or `private`. Packed
    float4_e2m1fn arrives as float4_e2m1fn_x2, with half the last length.
    """
    return _to_torch(snapshot, _opened(snapshot).names())


def tensors(module: torch.nn.Module) -> dict[str, torch.Tensor]:
    """All that `attach` needs: parameters and buffers, non-persistent and tied ones included."""
    return {slot.name: slot.tensor.detach() for slot in _slots(module)}


def attach(module: _Module, snapshot: Snapshot, prefix: str = "") -> _Module:
    """Makes the snapshot's tensors the module's own, with no copy, and returns the module.

    The module is best built on the meta device. It takes the snapshot's dtypes and devices, and
    its ties stay: any one name of a tie fills it. A non-persistent buffer that already has memory
    need not be in the snapshot. What `state_dict` says of writes holds here too.

    `prefix` starts either the snapshot's names or the module's, whichever fills more.

    Raises:
        NotFound: An entry would be left unfilled. The message lists all that is wrong, and the
            module is unchanged.
        InvalidArgument: The same, if only shapes are wrong or tied names have different values.
    """
    slots = list(_slots(module))
    sources = _match(slots, set(_opened(snapshot).names()), _check.text(prefix, "prefix"))
    values = _to_torch(snapshot, list(sources.values()))
    found = {name: values[source] for name, source in sources.items()}
    ties = _ties(slots)
    _refuse_gaps(snapshot, module, ties, found)
    replacements = [(tie, _replacement(tie, found)) for tie in ties]
    for tie, replacement in replacements:
        for slot in tie:
            setattr(slot.owner, slot.attribute, replacement)
    return module


def memory_pool() -> "torch.cuda.MemPool":
    """A pool on the current CUDA device whose tensors can be shared and outlive their process.

        with torch.cuda.use_mem_pool(pool):
            cache = torch.zeros(shape, device="cuda")
        bus.publish("cache", {"k": cache}, copy=False, persist=True)

    Keep the pool for as long as its tensors are in use.
    """
    if not torch.cuda.is_available():
        raise Unsupported("memory_pool: PyTorch has no CUDA device; on the host, use empty()")
    # A device that tensorbus cannot use is explained here. In the allocator it would only be null.
    _core.device(f"cuda:{torch.cuda.current_device()}")
    return torch.cuda.MemPool(_allocator())


@functools.cache
def _allocator() -> Any:
    pluggable: Any = torch.cuda.memory.CUDAPluggableAllocator(
        _core.__file__, "tensorbus_torch_allocate", "tensorbus_torch_release"
    )
    allocator = pluggable.allocator()
    # A pool calls its allocator as it dies, and not every release of PyTorch keeps it alive until
    # then. One reference that is never given up outlasts any order of destruction at exit.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(allocator))
    return allocator


def _opened(snapshot: Snapshot) -> _core.Snapshot:
    if not isinstance(snapshot, Snapshot):
        raise _check.wrong("snapshot", "a Snapshot, from Bus.open", snapshot)
    return snapshot._opened()


def _to_torch(snapshot: Snapshot, names: Sequence[str]) -> dict[str, torch.Tensor]:
    convert: Callable[[Any], torch.Tensor] = torch.utils.dlpack.from_dlpack
    by_capsule: dict[object, torch.Tensor] = {}
    converted = {}
    for name, capsule in _opened(snapshot).torch_capsules(names).items():
        if capsule not in by_capsule:
            try:
                by_capsule[capsule] = convert(capsule)
            except (BufferError, ImportError, RuntimeError) as error:
                raise Unsupported(
                    f'give "{name}" to PyTorch, which does not take {snapshot[name]}: {error}'
                ) from error
        converted[name] = by_capsule[capsule]
    return converted


class _Slot(NamedTuple):
    """One name under which a module holds a parameter or a buffer."""

    name: str
    owner: torch.nn.Module
    attribute: str
    tensor: torch.Tensor

    @property
    def needs_filling(self) -> bool:
        return self.tensor.is_meta or self.attribute not in self.owner._non_persistent_buffers_set


def _slots(module: torch.nn.Module) -> Iterator[_Slot]:
    if not isinstance(module, torch.nn.Module):
        raise _check.wrong("module", "a torch.nn.Module", module)
    for path, owner in module.named_modules(remove_duplicate=False):
        for attribute, tensor in (*owner._parameters.items(), *owner._buffers.items()):
            if tensor is not None:
                yield _Slot(f"{path}.{attribute}" if path else attribute, owner, attribute, tensor)


def _ties(slots: list[_Slot]) -> list[list[_Slot]]:
    """Groups the slots that hold the same tensor. Most groups have one."""
    groups: dict[int, list[_Slot]] = {}
    for slot in slots:
        groups.setdefault(id(slot.tensor), []).append(slot)
    return list(groups.values())


def _match(slots: list[_Slot], available: set[str], prefix: str) -> dict[str, str]:
    """The snapshot's name for each of the module's names that has one."""
    names = [slot.name for slot in slots]
    added = {name: prefix + name for name in names}
    removed = {name: name.removeprefix(prefix) for name in names if name.startswith(prefix)}
    directions = [
        {name: source for name, source in direction.items() if source in available}
        for direction in (added, removed)
    ]
    return max(directions, key=len)


def _same_values(first: torch.Tensor, second: torch.Tensor) -> bool:
    if (first.dtype, first.shape) != (second.dtype, second.shape):
        return False
    if (first.data_ptr(), first.stride()) == (second.data_ptr(), second.stride()):
        return True
    # As bytes, so that NaN equals itself. The added axis lets any strides be viewed so.
    first, second = (tensor.unsqueeze(-1).view(torch.uint8) for tensor in (first, second))
    return torch.equal(first, second.to(first.device))


def _broken_ties(ties: list[list[_Slot]], found: dict[str, torch.Tensor]) -> Iterator[str]:
    for tie in ties:
        names = [slot.name for slot in tie if slot.name in found]
        if not all(_same_values(found[names[0]], found[name]) for name in names[1:]):
            yield " = ".join(names) + ": tied in the module, but different in the snapshot"


def _meta_attributes(module: torch.nn.Module) -> Iterator[str]:
    for path, owner in module.named_modules():
        for attribute, value in vars(owner).items():
            if isinstance(value, torch.Tensor) and value.is_meta:
                name = f"{path}.{attribute}" if path else attribute
                yield f"{name}: a plain attribute on the meta device, which no snapshot fills"


def _refuse_gaps(
    snapshot: Snapshot,
    module: torch.nn.Module,
    ties: list[list[_Slot]],
    found: dict[str, torch.Tensor],
) -> None:
    unfilled = [
        " = ".join(slot.name for slot in tie) + ": not in the snapshot"
        for tie in ties
        if any(slot.needs_filling for slot in tie) and not any(slot.name in found for slot in tie)
    ]
    unfilled += _meta_attributes(module)
    misshapen = [
        f"{slot.name}: {list(slot.tensor.shape)} in the module, "
        f"{list(found[slot.name].shape)} in the snapshot"
        for tie in ties
        for slot in tie
        if slot.name in found and found[slot.name].shape != slot.tensor.shape
    ]
    if problems := [*unfilled, *misshapen, *_broken_ties(ties, found)]:
        raise (NotFound if unfilled else InvalidArgument)(
            f'attach "{snapshot.name}": {len(problems)} of the module\'s entries cannot be filled, '
            f"so it is unchanged. Check the prefix (the snapshot's names start with "
            f"{next(iter(snapshot), None)!r}), and give memory first to any non-persistent buffer "
            "or plain attribute that a checkpoint leaves out.\n  " + "\n  ".join(problems)
        )


def _replacement(tie: list[_Slot], found: dict[str, torch.Tensor]) -> torch.Tensor:
    old = tie[0].tensor
    value = next((found[slot.name] for slot in tie if slot.name in found), None)
    if value is None:
        return old
    if not isinstance(old, torch.nn.Parameter):
        return value
    requires_grad = old.requires_grad and (value.is_floating_point() or value.is_complex())
    # Engines subclass Parameter and hang attributes on it, such as how it is sharded.
    parameter = torch.Tensor._make_subclass(type(old), value, requires_grad)
    parameter.__dict__.update(old.__dict__)
    return parameter
