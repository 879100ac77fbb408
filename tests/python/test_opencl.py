"""What is particular to the OpenCL plugin."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tensorbus as tb
from support import on_device, run_python, to_numpy

SOURCE = """
typedef tb_f32 real;
typedef struct { tb_u8 low; tb_u64 high; } Pair;

TB_KERNEL(dot, TB_GLOBAL real* out, real value) { out[tb_global_index(0)] = value * TB_FACTOR; }

TB_KERNEL(step, TB_GLOBAL tb_u64* out, Pair pair) {
  tb_atomic_add(out, pair.low + pair.high);
  tb_fence();
}

__kernel void plain(__global int* values, __local int* tile, int added) {
  tile[get_local_id(0)] = values[get_local_id(0)];
  barrier(CLK_LOCAL_MEM_FENCE);
  values[get_local_id(0)] = tile[get_local_size(0) - 1 - get_local_id(0)] + added;
}
"""


@pytest.fixture(scope="module")
def opencl():
    try:
        return tb.device("opencl:0")
    except tb.Error as error:
        pytest.skip(str(error))


@pytest.fixture(scope="module")
def module(opencl):
    """From the cache, where the driver no longer knows the parameters."""
    first, second = (opencl.compile(SOURCE, ["-DTB_FACTOR=(1 + 1)"]) for _ in range(2))
    assert (first.cached, second.cached) == (False, True)
    return second


def test_a_typedef_stands_for_its_type(module, opencl):
    out = tb.empty(3, "float32", opencl)
    module.kernel("dot").launch(1, 3, (out, 4))
    assert to_numpy(out).tolist() == [8, 8, 8]
    with pytest.raises(tb.InvalidArgument, match="points to float32"):
        module.kernel("dot").launch(1, 3, (out.view("int32"), 4))


def test_a_structure_must_have_its_size(module, opencl):
    out = on_device(np.zeros(1, "uint64"), opencl)
    pair = np.array([3, 1 << 40], "uint64").tobytes()
    module.kernel("step").launch(5, 2, (out, pair))
    assert to_numpy(out).tolist() == [10 * (3 + (1 << 40))]
    with pytest.raises(tb.InvalidArgument, match="9 bytes, and its parameter 16"):
        module.kernel("step").launch(1, 1, (out, pair[:9]))


def test_a_plain_kernels_local_parameter_is_the_shared_memory(module, opencl):
    values = on_device(np.arange(50, dtype="int32"), opencl)
    module.kernel("plain").launch(1, 50, (values, 100), shared_bytes=200)
    assert to_numpy(values).tolist() == [*range(149, 99, -1)]


def test_threads_that_launch_one_kernel_keep_their_own_arguments(module, opencl):
    kernel, out = module.kernel("dot"), tb.empty((2000, 1), "float32", opencl)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda row: kernel.launch(1, 1, (out[row], row)), range(2000)))
    np.testing.assert_array_equal(to_numpy(out).ravel(), np.arange(2000) * 2)


def test_a_module_may_have_no_kernels(opencl):
    with pytest.raises(tb.NotFound, match="absent"):
        opencl.compile("").kernel("absent")


def test_every_process_gives_a_device_the_same_uuid(opencl):
    seen = run_python("import tensorbus as tb; print(tb.device('opencl:0').properties.uuid)")
    assert seen == opencl.properties.uuid


def test_a_loader_with_no_driver_is_explained(opencl, tmp_path):
    ask = "import tensorbus as tb; print(*(p.problem for p in tb.plugins() if p.name == 'opencl'))"
    assert "install a driver" in run_python(
        ask, OCL_ICD_VENDORS=str(tmp_path), OCL_ICD_FILENAMES=""
    )


def test_a_child_forked_after_the_devices_were_listed_is_refused(opencl):
    program = """
        import os, signal, tensorbus as tb
        device = tb.device("opencl:0")
        if os.fork() == 0:
            signal.alarm(20)
            try:
                tb.as_tensor(bytearray(4)).copy_to(device)
            except tb.Unsupported as error:
                print(error, flush=True)
            os._exit(0)
        os.wait()
    """
    assert "spawn method" in run_python(program)
