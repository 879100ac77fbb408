"""A rank's side of the tests of groups on devices. It runs in a child."""

import contextlib
import ctypes
from ctypes import byref, c_uint32, c_uint64, c_void_p

import numpy as np

import tensorbus as tb
from support import to_numpy
from support_sim import Sim


class SimRuntime:
    def __init__(self, stream):
        self._sim, self._place = Sim(), (stream.device.index, stream.handle)

    def allocate(self, nbytes):
        return self._sim.allocate(self._place[0], nbytes)

    def free(self, address):
        self._sim.synchronize(self._place[0])
        self._sim.free(self._place[0], address)

    def held(self):
        return self._sim.held(*self._place)

    def capture(self, body):
        """Gives a function that replays what the body queued."""
        assert self._sim.begin_capture(*self._place) == 0
        body()
        graph = self._sim.end_capture(*self._place)
        return lambda: self._replay(graph)

    def _replay(self, graph):
        assert self._sim.replay(self._place[0], graph, self._place[1]) == 0


class CudaRuntime:
    def __init__(self, stream):
        stream.device.make_current()
        self._driver, self._stream = ctypes.CDLL("libcuda.so.1"), c_void_p(stream.handle)

    def _call(self, name, *arguments):
        assert (status := getattr(self._driver, name)(*arguments)) == 0, f"{name} gave {status}"

    def allocate(self, nbytes):
        address = c_void_p()
        self._call("cuMemAlloc_v2", byref(address), c_uint64(nbytes))
        return address.value

    def free(self, address):
        """It waits for the whole device."""
        self._call("cuMemFree_v2", c_uint64(address))

    @contextlib.contextmanager
    def held(self):
        address = c_void_p()
        self._call("cuMemAllocHost_v2", byref(address), c_uint64(4))
        gate = c_uint32.from_address(address.value)
        gate.value = 0
        self._call("cuStreamWaitValue32_v2", self._stream, address, 1, 0)
        try:
            yield
        finally:
            gate.value = 1

    def capture(self, body):
        graph, executable = c_void_p(), c_void_p()
        self._call("cuStreamBeginCapture_v2", self._stream, 0)
        body()
        self._call("cuStreamEndCapture", self._stream, byref(graph))
        self._call("cuGraphInstantiateWithFlags", byref(executable), graph, c_uint64(0))
        return lambda: self._call("cuGraphLaunch", executable, self._stream)


class Site:
    """One rank's device, with a stream that does not wait for the default one."""

    def __init__(self, group, device):
        self.group, self.device = group, tb.device(device)
        self.stream = tb.Stream.create(device)
        self.runtime = (SimRuntime if self.device.type == "sim" else CudaRuntime)(self.stream)

    def memory(self, kind, count):
        """Collective. So many float32. Registered ones start at another offset on each rank."""
        if kind == "symmetric":
            return self.group.empty(count, "float32", self.device)
        start = 3 + self.group.rank
        length = start + count + 5
        if kind == "block":
            whole = tb.from_blob(self.runtime.allocate(4 * length), length, "float32")
        else:
            whole = tb.empty(length, "float32", self.device)
        interior = whole[start : start + count]
        return interior if kind == "ordinary" else self.group.register_buffer(interior)

    def terms(self, count, seed=0):
        """A row for each rank. Every rank makes the same ones."""
        return np.random.default_rng(seed).random((self.group.size, count), np.float32) - 0.5

    def write(self, tensor, values):
        tb.copy(tensor, values, stream=self.stream)

    def read(self, tensor):
        self.stream.synchronize()
        return to_numpy(tensor)

    def expect(self, tensor, values, what=""):
        assert self.read(tensor).tobytes() == np.asarray(values).tobytes(), what


def added(rows):
    """In order of rank, as a group adds."""
    return np.add.accumulate(rows)[-1]
