"""What a launch takes as arguments, what it refuses, and where it is queued."""

import array
import ctypes
import enum
import pickle
import shutil
import signal
import threading

import ml_dtypes
import numpy as np
import pytest
import torch

import tensorbus as tb
from support import (
    PATIENCE,
    eventually,
    on_device,
    python_process,
    random_bytes,
    run_python,
    to_numpy,
)
from support_kernels import FLOATS, INTEGERS, STORE, module_of, run, stored_by

NUMBERS = {"i8": np.int8, "u8": np.uint8, "i16": np.int16, "u16": np.uint16} | INTEGERS | FLOATS

SOURCE = """
typedef struct { tb_u8 slope; tb_i64 offset; } Line;

TB_KERNEL(add, TB_GLOBAL tb_f32* __restrict__ const out, TB_GLOBAL const tb_f32* __restrict__ in,
          const tb_f32 term) {
  out[tb_global_index(0)] = (in ? in[tb_global_index(0)] : 0) + term;
}

TB_KERNEL(draw, TB_GLOBAL tb_i64* out, Line line) {
  out[tb_thread_rank()] = tb_thread_rank() * line.slope + line.offset;
}

TB_KERNEL(move, TB_GLOBAL tb_u128* out, TB_GLOBAL const tb_u128* in) { *out = *in; }

TB_KERNEL(reverse, TB_GLOBAL tb_u8* bytes, tb_u32 count) {
  TB_SHARED tb_u8 first[1024];
  TB_DYNAMIC_SHARED(tb_u8, rest);
  for (tb_u32 at = tb_thread_rank(); at < count; at += tb_block_threads()) {
    if (at < 1024) first[at] = bytes[at]; else rest[at - 1024] = bytes[at];
  }
  tb_barrier();
  for (tb_u32 at = tb_thread_rank(); at < count; at += tb_block_threads()) {
    bytes[count - 1 - at] = at < 1024 ? first[at] : rest[at - 1024];
  }
}
""" + "".join(
    f"TB_KERNEL(echo_{name}, TB_GLOBAL tb_{name}* out, tb_{name} x) {{ out[0] = x; }}\n"
    for name in NUMBERS
)

HOST_SOURCE = """
TB_KERNEL(split) {
  if (tb_thread_rank() % 2) tb_barrier();
  else tb_barrier();
}

TB_KERNEL(stranded) {
  if (tb_thread_rank() == 3) tb_barrier();
  else tb_warp_sum_i32(1);
}

TB_KERNEL(greedy, tb_u8* bytes) {
  TB_SHARED tb_u8 tile[300000];
  tile[bytes[0]] = 1;
  tb_barrier();
  bytes[1] = tile[bytes[1]];
}

TB_KERNEL(handshake, volatile tb_i32* flags) {
  flags[0] = 1;
  for (tb_i64 turn = 0; turn < 100000000000 && !flags[1]; ++turn) {}
  flags[2] = flags[1];
}
"""


class Line(ctypes.Structure):
    _fields_ = (("slope", ctypes.c_uint8), ("offset", ctypes.c_int64))


def kernel_of(name, device="cpu"):
    return module_of(device, SOURCE).kernel(name)


def echo(name, value, device="cpu"):
    return run(kernel_of(f"echo_{name}", device), 1, 1, np.zeros(1, NUMBERS[name]), value)[0][0]


def test_a_kernel_and_its_device_describe_themselves(kernel_device):
    module, device = module_of(kernel_device, SOURCE), tb.device(kernel_device)
    kernel, limits = module.kernel("add"), device.properties
    assert (kernel.name, kernel.device, module.device) == ("add", device, device)
    assert 0 < kernel.max_threads_per_block <= limits.max_threads_per_block
    assert len(limits.max_grid) == len(limits.max_block) == 3
    assert limits.multiprocessor_count > 0
    assert hash(limits) == hash(device.properties)
    assert {"kernels", "module_cache"} <= device.capabilities
    with pytest.raises(tb.NotFound, match="absent"):
        module.kernel("absent")
    with pytest.raises(tb.Unsupported, match="pass its source"):
        pickle.dumps(kernel)


def test_each_thread_has_its_own_current_device():
    seen = []

    def choose():
        tb.device("sim:1").make_current()
        seen.append(tb.device("sim"))

    thread = threading.Thread(target=choose)
    thread.start()
    thread.join()
    assert [*seen, tb.device("sim")] == ["sim:1", "sim:0"]


def test_numbers_structures_and_none_reach_the_kernel(kernel_device):
    for name, value in [("i8", -128), ("u16", 65535), ("u64", 2**64 - 1), ("bf16", -1.5)]:
        assert echo(name, value, kernel_device) == value
    for line in (Line(3, -(2**40)), bytes(Line(3, -(2**40)))):
        (drawn,) = run(kernel_of("draw", kernel_device), 1, 5, np.zeros(5, np.int64), line)
        assert np.array_equal(drawn, np.arange(5) * 3 - 2**40)
    (added,) = run(kernel_of("add", kernel_device), 2, 2, np.zeros(4, np.float32), None, 2.5)
    assert (added == 2.5).all()


def test_shared_memory_can_be_filled_to_the_limit_and_no_further(kernel_device):
    kernel = kernel_of("reverse", kernel_device)
    most = tb.device(kernel_device).properties.max_shared_bytes_per_block
    data = random_bytes(most - 256)  # A compiler may pad what the kernel declares.
    (found,) = run(kernel, 1, 64, data, len(data), shared_bytes=len(data) - 1024)
    assert np.array_equal(found, data[::-1])
    with pytest.raises(tb.InvalidArgument, match="shared_bytes"):
        run(kernel, 1, 64, data, len(data), shared_bytes=most + 1)


@pytest.mark.parametrize("name", ["i8", "u8", "i16", "u16", *INTEGERS])
def test_an_integer_must_fit_its_parameter(name):
    limits = np.iinfo(NUMBERS[name])
    for value in (limits.min, limits.max, True, np.uint8(7), np.True_, ctypes.c_int64(9)):
        assert echo(name, value) == getattr(value, "value", value)
    for value in (limits.min - 1, limits.max + 1, 2**200, 1.0, np.float32(1), ctypes.c_double(1)):
        with pytest.raises(tb.InvalidArgument, match=f'launch "echo_{name}": argument 1'):
            echo(name, value)


@pytest.mark.parametrize("name", FLOATS)
def test_a_float_is_rounded_once_and_never_becomes_infinite(name):
    limits = ml_dtypes.finfo(FLOATS[name])
    step, most = float(limits.eps), float(limits.max)
    whole = 2 ** (limits.nmant + 1)
    kept = [most, -np.inf, float(limits.smallest_subnormal), whole, np.float16(0.25)]
    for value in [*kept, ml_dtypes.bfloat16(3), enum.IntEnum("Size", "one").one]:
        assert float(echo(name, value)) == float(value)
    assert np.isnan(echo(name, np.nan))
    assert np.signbit(echo(name, -0.0))
    if name != "f64":
        assert float(echo(name, 1 + step / 2)) == 1
        assert float(echo(name, 1 + step / 2 + 2**-52)) == 1 + step
    for value in [whole + 1, 2**64 - 1] + ([] if name == "f64" else [most * 1.01]):
        with pytest.raises(tb.InvalidArgument, match="does not fit"):
            echo(name, value)


HOLDERS = {
    "numpy": lambda values: values,
    "tensor": tb.as_tensor,
    "torch": torch.from_numpy,
    "parameter": lambda values: torch.nn.Parameter(torch.from_numpy(values)),
    "wrapped torch": lambda values: tb.as_tensor(torch.from_numpy(values)),
    "memoryview": memoryview,
    "capsule": lambda values: values.__dlpack__(),
    "ctypes array": np.ctypeslib.as_ctypes,
    "address": lambda values: ctypes.c_void_p(values.ctypes.data),
    "pointer": lambda values: values.ctypes.data_as(ctypes.POINTER(ctypes.c_float)),
}


@pytest.mark.parametrize("hold", HOLDERS.values(), ids=HOLDERS)
def test_a_kernel_works_in_the_memory_of_any_kind_of_tensor(hold):
    out, given = np.zeros(8, np.float32), np.arange(8, dtype=np.float32)
    kernel_of("add").launch([np.int64(2)], np.int32(3), [hold(out[1:7]), hold(given[2:]), 10])
    assert out.tolist() == [0, 12, 13, 14, 15, 16, 17, 0]


def test_a_view_of_a_torch_tensor_starts_at_its_own_first_element():
    out = torch.zeros(3, 4)
    kernel_of("add").launch(1, 4, (out[1:2].T, array.array("f", [1, 2, 3, 4]), 1))
    assert out.tolist() == [[0] * 4, [2, 3, 4, 5], [0] * 4]


def freed(wrap):
    whole = torch.zeros(8)
    view = wrap(whole[4:])
    whole.untyped_storage().resize_(0)
    return view


BAD_TENSORS = {
    "is not contiguous": lambda: np.zeros(8, np.float32)[::2],
    "with strides": lambda: torch.zeros(2, 2).T,
    "it is float64, and its parameter points to float32": lambda: np.zeros(4),
    "it is bfloat16": lambda: torch.zeros(4, dtype=torch.bfloat16),
    "read-only": lambda: np.frombuffer(bytes(16), np.float32),
    "not aligned": lambda: np.zeros(17, np.uint8)[1:].view(np.float32),
    "it is on sim:0, and the kernel on cpu": lambda: tb.empty(4, "float32", "sim:0"),
    "lazily negated": lambda: torch.ones(1, dtype=torch.complex64).conj().imag,
    "negated or conjugated": lambda: torch.ones(4, dtype=torch.complex64).conj(),
    "storage has been freed": lambda: freed(lambda view: view),
    "resized the storage": lambda: freed(tb.as_tensor),
    "meta device": lambda: torch.zeros(4, device="meta"),
    "its layout is": lambda: torch.zeros(4).to_sparse(),
    "it is a number, and its parameter a pointer": lambda: 4096,
    "it is bytes, and its parameter a pointer": lambda: bytes(8),
    "__dlpack__ or the buffer protocol": lambda: "text",
}


@pytest.mark.parametrize("message", BAD_TENSORS)
def test_a_bad_tensor_is_refused(message):
    with pytest.raises(tb.Error, match=message):
        kernel_of("add").launch(1, 1, (BAD_TENSORS[message](), None, 1))


@pytest.mark.full
def test_a_jax_array_can_be_read_but_not_written():
    given, out = pytest.importorskip("jax.numpy").arange(4.0), np.zeros(4, np.float32)
    if given.device.platform != "cpu":
        pytest.skip("JAX is not on the host")
    kernel_of("add").launch(1, 4, (out, given, 1))
    assert out.tolist() == [1, 2, 3, 4]
    with pytest.raises(tb.PermissionDenied):
        kernel_of("add").launch(1, 4, (given, None, 1))


def test_a_bad_launch_is_refused_before_anything_is_queued(kernel_device):
    kernel, limits = kernel_of("draw", kernel_device), tb.device(kernel_device).properties
    out = on_device(np.zeros(1, np.int64), kernel_device)
    elsewhere = "sim:1" if kernel_device == "sim:0" else "sim:0"
    good = {"grid": 1, "block": 1, "arguments": (out, Line(1, 1))}
    for message, change in [
        ("the grid is", {"grid": -1}),
        ("axis 1 must be", {"grid": (1, limits.max_grid[1] + 1)}),
        ("one, two or three", {"grid": (1, 1, 1, 1)}),
        ("one, two or three", {"block": ()}),
        ("must be an integer", {"grid": 1.0}),
        ("must be an integer", {"grid": None}),
        ("must be an integer", {"block": 2**64}),
        ("the block is", {"block": 0}),
        ("threads in one", {"block": (limits.max_threads_per_block // 2, 3)}),
        ("shared_bytes is -1", {"shared_bytes": -1}),
        ("shared_bytes must be", {"shared_bytes": "4"}),
        ("takes 2 arguments, and was given 1", {"arguments": (out,)}),
        ("a tuple or a list", {"arguments": out}),
        ("its parameter is no pointer", {"arguments": (out, out)}),
        (f"it is on {elsewhere}", {"arguments": (tb.empty(1, "int64", elsewhere), Line())}),
        (f"the stream is on {elsewhere}", {"stream": tb.Stream(elsewhere)}),
        ("stream must be", {"stream": "default"}),
    ]:
        with pytest.raises(tb.InvalidArgument, match=f'launch "draw": .*{message}'):
            kernel.launch(**good | change)
    with pytest.raises(tb.Error):
        kernel.launch(1, 1, (out, bytes(15)))
    kernel.launch(**good | {"grid": (1, 0)})
    assert to_numpy(out) == 0


@pytest.mark.parametrize("spell", [lambda stream: stream, lambda stream: stream.handle])
def test_launches_and_fills_are_queued_on_the_stream_that_is_given(sim, spell):
    kernel, stream = kernel_of("add", "sim:0"), tb.Stream.create("sim:0")
    out = on_device(np.ones(4, np.float32), "sim:0")
    with sim.held(0, stream.handle):
        tb.fill_bytes(out[1:], 0, stream=spell(stream))
        kernel.launch(1, 2, (out[2:], out, 5), stream=spell(stream))
        kernel.launch(1, 1, (out[3:], None, ctypes.c_float(7)), stream=spell(stream))
        assert to_numpy(out).tolist() == [1, 1, 1, 1]
    stream.synchronize()
    assert to_numpy(out).tolist() == [1, 0, 6, 7]


def test_fill_bytes_takes_any_writable_tensor_and_one_byte():
    values = np.zeros(4, np.uint16)
    tb.fill_bytes(values[1:3], 0xAB)
    assert values.tolist() == [0, 0xABAB, 0xABAB, 0]
    with pytest.raises(tb.InvalidArgument, match="from 0 to 255"):
        tb.fill_bytes(values, 256)
    with pytest.raises(tb.PermissionDenied):
        tb.fill_bytes(b"fixed", 0)


def test_compile_explains_bad_input(kernel_device):
    device = tb.device(kernel_device)
    with pytest.raises(tb.InvalidArgument, match=r"mine\.c[:(]3\b"):
        device.compile("TB_KERNEL(wrong) {\n\n  int x = misspelt;\n}", name="mine.c")
    with pytest.raises(tb.InvalidArgument, match="a list of words"):
        device.compile(STORE, "-DVALUE=1")
    with pytest.raises(tb.InvalidArgument, match="null character"):
        device.compile(STORE + "\0")
    with pytest.raises(tb.InvalidArgument, match="source must be a str"):
        device.compile(STORE.encode())


def test_a_pointer_to_16_bytes_takes_any_dtype_if_it_is_aligned(kernel_device):
    kernel = module_of(kernel_device, SOURCE).kernel("move")
    values = on_device(np.arange(8, dtype=np.float32), kernel_device)
    with pytest.raises(tb.InvalidArgument, match="argument 1: its address is not aligned"):
        kernel.launch(1, 1, (values, values[3:]))
    kernel.launch(1, 1, (values, values[4:]))
    assert to_numpy(values).tolist() == [4, 5, 6, 7] * 2


def test_a_macro_may_have_a_name_that_the_dialect_uses_inside(kernel_device):
    options = ["-DT=int", "-Dvalue=3", "-Dx", "-Da=9", "-Ua", "-Da(b)=(b == 1)"]
    source = STORE.replace("VALUE", "(T)(value + x + a(1))")
    assert stored_by(module_of(kernel_device, source, *options)) == 5


def test_a_module_is_not_taken_for_one_whose_descriptor_had_its_number():
    program = f"""
        import array, os, tensorbus as tb
        kernels, out = [], array.array("i", [0])
        for option in ["-DVALUE=1", "-DVALUE=2"]:
            kernels.append(tb.device("cpu").compile({STORE!r}, [option]).kernel("store"))
            os.closerange(3, 256)  # as a daemon does
        for kernel in kernels:
            kernel.launch(1, 1, (out,))
            print(out[0], end="")
    """
    assert run_python(program) == "12"


def test_threads_that_wait_at_different_places_give_an_error():
    with pytest.raises(tb.DeviceError, match="different barriers"):
        module_of("cpu", HOST_SOURCE).kernel("split").launch(3, 8)
    assert echo("i32", 5) == 5


def test_a_barrier_against_a_shuffle_gives_an_error():
    # The error of a queued kernel may stick to its device, so it gets a process of its own.
    program = f"""
        import tensorbus as tb
        device = tb.device("sim:0")
        kernel = device.compile({HOST_SOURCE!r}).kernel("stranded")
        kernel.launch(1, 8)
        try:
            device.synchronize()
        except tb.DeviceError as error:
            print(error, flush=True)
    """
    with python_process(program) as (_, line):
        assert "different barriers or shuffles" in line


def test_declared_shared_memory_counts_against_the_hosts_limit():
    with pytest.raises(tb.InvalidArgument, match="declares 300000"):
        module_of("cpu", HOST_SOURCE).kernel("greedy").launch(1, 1, (bytearray(2),))


COMPILERS = ["c++", pytest.param("clang++", marks=pytest.mark.full)]


@pytest.fixture(params=COMPILERS)
def host(request, monkeypatch):
    monkeypatch.setenv("CXX", request.param)
    if not shutil.which(request.param):
        pytest.skip(f"needs {request.param}")
    return tb.device("cpu")


def test_a_frame_too_large_for_a_threads_stack_is_refused(host):
    source = "TB_KERNEL(deep, int* x) { volatile int big[50000]; big[*x] = 1; *x = big[x[1]]; }"
    with pytest.raises(tb.InvalidArgument, match="frame size"):
        host.compile(source)


def test_either_compiler_gives_warnings_barriers_and_shared_sizes(host):
    module = host.compile(SOURCE + STORE + "#warning look here\n", ["-DVALUE=4"])
    assert "look here" in module.log
    assert stored_by(module) == 4
    data = random_bytes(2000)
    (found,) = run(module.kernel("reverse"), 1, 77, data, len(data), shared_bytes=976)
    assert np.array_equal(found, data[::-1])
    with pytest.raises(tb.InvalidArgument, match="declares 1024"):
        most = host.properties.max_shared_bytes_per_block
        run(module.kernel("reverse"), 1, 1, data, 1, shared_bytes=most - 1023)


def test_a_missing_compiler_is_named(monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    with pytest.raises(tb.Unsupported, match="no-such-compiler was not found"):
        tb.device("cpu").compile(STORE)


def test_other_threads_run_while_a_host_kernel_does():
    flags = np.zeros(3, np.int32)
    kernel = module_of("cpu", HOST_SOURCE).kernel("handshake")
    thread = threading.Thread(target=kernel.launch, args=(1, 1, (flags,)))
    thread.start()
    eventually(lambda: flags[0])
    flags[1] = 1
    thread.join()
    assert flags[2] == 1


def test_ctrl_c_ends_a_long_launch_on_the_host():
    # The kernel speaks, so the signal cannot come before the launch.
    program = r"""
        import signal, tensorbus as tb
        signal.signal(signal.SIGINT, signal.default_int_handler)
        source = '''extern "C" long write(int, const void*, unsigned long);
            TB_KERNEL(endless) {
              if (tb_block_index(0) + tb_block_index(1) == 0) write(1, "running\\n", 8);
              tb_fence();
            }'''
        try:
            tb.device("cpu").compile(source).kernel("endless").launch((2**31 - 1, 65535), 1)
        except KeyboardInterrupt:
            raise SystemExit(7)
    """
    with python_process(program) as (process, _):
        process.send_signal(signal.SIGINT)
        assert process.wait(PATIENCE) == 7


def test_a_number_is_refused_for_a_structure_and_converted_for_an_enumeration(kernel_device):
    source = """
    typedef struct { tb_f32 a, b; } Pair;
    enum Sign { minus = -1, plus = 1 };
    TB_KERNEL(pick, TB_GLOBAL tb_f32* out, Pair pair, enum Sign sign) { *out = pair.b * sign; }
    """
    pick = tb.device(kernel_device).compile(source).kernel("pick")
    out = tb.empty(1, "float32", kernel_device)
    with pytest.raises(tb.InvalidArgument, match="structure"):
        pick.launch(1, 1, [out, 1.5, 1])
    pick.launch(1, 1, [out, np.float32([2, 3]).tobytes(), -1])
    assert out.tobytes() == np.float32(-3).tobytes()
