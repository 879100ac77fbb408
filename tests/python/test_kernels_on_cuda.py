"""Launches on the tensors, streams and graphs of PyTorch and CuPy."""

import ctypes

import numpy as np
import pytest
import torch

import tensorbus as tb
from support_kernels import module_of

pytestmark = pytest.mark.gpu

COUNT = 1000
SOURCE = """
TB_KERNEL(add, tb_f32* out, const tb_f32* in, tb_f32 term, tb_i32 count) {
  if (tb_global_index(0) < count) out[tb_global_index(0)] = in[tb_global_index(0)] + term;
}

TB_KERNEL(dawdle, tb_i64 cycles) {
  for (const tb_i64 start = clock64(); clock64() - start < cycles;) {}
}

extern "C" __global__ void plain(float* out, float term, long long offset, short factor) {
  out[threadIdx.x] = (threadIdx.x + offset) * factor + term;
}
"""


class Subclass(torch.Tensor):
    """It takes the path of any DLPack producer."""


def kernel_of(name):
    return module_of("cuda:0", SOURCE).kernel(name)


def dawdle(stream):
    """Delays the stream, so that work which is wrongly put on another one overtakes it."""
    kernel_of("dawdle").launch(1, 1, (100_000_000,), stream=stream)


def warmed_up(hold=lambda tensor: tensor):
    """The first launch of a kernel may wait for the device, which would hide a wrong stream."""
    add, out, given = kernel_of("add"), *torch.zeros(2, COUNT, device="cuda")
    add.launch(4, 256, (hold(out), hold(given), 0, COUNT))
    given.fill_(0)
    torch.cuda.synchronize()
    return add, out, given


HOLDERS = [lambda tensor: tensor, lambda tensor: tensor.as_subclass(Subclass)]


@pytest.mark.parametrize("hold", HOLDERS, ids=["plain", "subclass"])
def test_a_launch_goes_on_pytorchs_current_stream(hold):
    add, out, given = warmed_up(hold)
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        dawdle(stream)
        given.fill_(2)
        add.launch(4, 256, (hold(out), hold(given), 1, COUNT))
        assert out.tolist() == [3] * COUNT


@pytest.mark.parametrize("hold", HOLDERS, ids=["plain", "subclass"])
def test_a_graph_captures_launches_and_replays_them(hold):
    add, out, given = warmed_up(hold)
    ours = tb.empty(COUNT, "float32", "cuda:0")
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        add.launch(4, 256, (ours, hold(given), 1, COUNT))
        add.launch(4, 256, (ours, ours, 10, COUNT), stream=torch.cuda.current_stream())
        add.launch(4, 256, (hold(out), ours, 100, COUNT))
    assert not out.any()
    for value in (1, 5):
        given.fill_(value)
        graph.replay()
        assert out.tolist() == [value + 111] * COUNT


def test_a_launch_goes_on_cupys_current_stream():
    cupy = pytest.importorskip("cupy")
    add, out, given = warmed_up()
    out, given = cupy.from_dlpack(out), cupy.from_dlpack(given)
    given.fill(1)
    torch.cuda.synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        dawdle(stream)
        given.fill(2)
        add.launch(4, 256, (out[1:], given[1:], np.float32(1), np.int32(COUNT - 1)))
        assert out.get().tolist() == [0] + [3] * (COUNT - 1)
    with pytest.raises(tb.InvalidArgument, match="not contiguous"):
        add.launch(1, 1, (out[::2], given, 1, 1))
    with pytest.raises(tb.InvalidArgument, match="it is int32"):
        add.launch(1, 1, (out.view("int32"), given, 1, 1))


def test_a_launch_follows_the_streams_of_two_frameworks():
    cupy = pytest.importorskip("cupy")
    add, out, given = warmed_up()
    given = cupy.from_dlpack(given)
    given.fill(1)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()), cupy.cuda.Stream(non_blocking=True) as stream:
        dawdle(stream)
        given.fill(2)
        add.launch(4, 256, (out, given, 1, COUNT))
        assert out.tolist() == [3] * COUNT


def test_a_kernel_in_plain_cuda_runs():
    out = torch.zeros(4, device="cuda")
    for arguments in [
        (out, np.float32(0.5), np.int64(-1), np.int16(2)),
        (ctypes.c_void_p(out.data_ptr()), 0.5, -1, ctypes.c_short(2)),
    ]:
        out.zero_()
        kernel_of("plain").launch(1, 4, arguments)
        assert out.tolist() == [-1.5, 0.5, 2.5, 4.5]


def test_a_tensor_on_the_wrong_side_is_refused():
    with pytest.raises(tb.InvalidArgument, match="it is on cpu, and the kernel on cuda:0"):
        kernel_of("add").launch(1, 1, (torch.zeros(1), None, 1, 0))
    host = tb.device("cpu").compile("TB_KERNEL(idle, tb_f32* x) {}").kernel("idle")
    with pytest.raises(tb.InvalidArgument, match="it is on cuda:0, and the kernel on cpu"):
        host.launch(1, 1, (torch.zeros(1, device="cuda"),))
