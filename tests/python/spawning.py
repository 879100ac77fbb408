"""The fixtures that start children. They are apart from children.py, so no child imports pytest."""

import gc
import importlib
import os

import pytest

from children import Child
from support_groups import Ranks


@pytest.fixture
def spawn(bus_dir):
    """Starts children on the test's bus, and ends them all with the test."""
    started = []

    def start(wrapper=(), **environment):
        started.append(Child.spawn(wrapper, **environment))
        return started[-1]

    yield start
    for child in started:
        child.end()


@pytest.fixture(scope="session")
def warm_parent():
    """Forks of it start in milliseconds, with their imports done."""
    parent = Child.spawn()
    parent.run(
        lambda me: [importlib.import_module(name).__name__ for name in ("ml_dtypes", "pytest")]
    )
    yield parent
    parent.end()


@pytest.fixture(scope="session")
def torch_parent():
    """As `warm_parent`, with PyTorch loaded and no GPU."""

    def load(me):
        # An optimizer would import Dynamo, in every fork.
        for name in ("tensorbus.torch", "torch._dynamo"):
            importlib.import_module(name)
        gc.freeze()  # Or each fork copies the modules' memory.

    parent = Child.spawn(CUDA_VISIBLE_DEVICES="", GLOO_SOCKET_IFNAME="lo", OMP_NUM_THREADS="1")
    parent.run(load)
    yield parent
    parent.kill()  # With PyTorch loaded, an exit takes a second.
    parent.end()


@pytest.fixture
def processes(warm_parent, bus_dir):
    """Starts so many children on the test's bus, and ends them all with the test."""
    started = Ranks()

    def use_bus(me):
        os.environ["TENSORBUS_DIR"] = str(bus_dir)
        return me.bus.directory

    def start(count, connect=True):
        children = Ranks(warm_parent.fork() for _ in range(count))
        started.extend(children)
        if connect:
            children.run(use_bus)
        return children

    yield start
    for child in started:
        warm_parent.reap(child)


@pytest.fixture
def ranks(processes):
    """Starts so many children, and has them join the group "job"."""
    return lambda size: processes(size).join()
