"""The spawn fixture. It is apart from children.py so that no child has to import pytest."""

import pytest

from children import Child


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
