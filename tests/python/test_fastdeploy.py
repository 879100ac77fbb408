"""FastDeploy's export record, against a peer on plain shared memory and the vendor's calls."""

import stat
import uuid
from pathlib import Path

import pytest

import tensorbus as tb
from support import PATIENCE, python_process, random_bytes, run_python
from support_vendor import vendor_of
from tensorbus.fastdeploy import set_data_ipc, share_external_data, unset_data_ipc

SIZE = 2 << 20
CONTENTS = random_bytes(SIZE)


@pytest.fixture
def record():
    path = Path(f"/dev/shm/key_caches_{uuid.uuid4().hex}_rank0.device0")
    yield path
    if path.exists():
        unset_data_ipc(path.name)


@pytest.fixture
def vendor(accelerator):
    if accelerator == "cuda:0":
        pytest.importorskip("cupy")
    return vendor_of(accelerator)


@pytest.fixture
def cache(vendor):
    tensor = tb.from_blob(vendor.allocate(SIZE), SIZE, "uint8")
    tb.copy(tensor, CONTENTS)
    return tensor


def peer(accelerator, record, *lines):
    return "\n".join(
        [
            "import pathlib, sys",
            "import tensorbus as tb",
            "from support import random_bytes",
            "from support_vendor import vendor_of",
            f"device, record, size = {accelerator!r}, pathlib.Path({str(record)!r}), {SIZE}",
            "vendor = vendor_of(device)",
            *lines,
        ]
    )


def exporter(accelerator, record, export):
    return python_process(
        peer(
            accelerator,
            record,
            "cache = tb.from_blob(vendor.allocate(size), size, 'uint8')",
            "tb.copy(cache, random_bytes(size))",
            export,
            "print('exported', flush=True)",
            "sys.stdin.readline()",
            "print(cache[:4].tobytes(), flush=True)",
        )
    )


def test_the_record_is_a_word_and_the_vendor_s_handle(vendor, cache, record):
    set_data_ipc(cache, record.name)
    written = record.read_bytes()
    assert len(written) == 72
    assert written[8:] == vendor.handle_of(cache.address)
    assert stat.S_IMODE(record.stat().st_mode) == 0o600
    unset_data_ipc(record.name)
    assert not record.exists()


def test_a_fastdeploy_reader_opens_the_record(accelerator, cache, record):
    set_data_ipc(cache, record.name)
    source = peer(
        accelerator,
        record,
        "with record.open('r+b') as file: address = vendor.open(file.read(72)[8:])",
        "opened = tb.from_blob(address, size, 'uint8', device=device)",
        "print(opened.tobytes() == random_bytes(size).tobytes())",
    )
    assert run_python(source, quiet=False) == "True"


@pytest.mark.parametrize(
    "export",
    [
        "record.write_bytes(bytes(8) + vendor.handle_of(cache.address))",
        "tb.fastdeploy.set_data_ipc(cache, record.name)",
    ],
    ids=["fastdeploy", "tensorbus"],
)
def test_another_process_s_record_is_shared_and_not_overwritten(accelerator, cache, record, export):
    with exporter(accelerator, record, export) as (process, _):
        written = record.read_bytes()
        with pytest.raises(tb.AlreadyExists):
            set_data_ipc(cache, record.name)
        assert record.read_bytes() == written
        shared = share_external_data(record.name, (SIZE // 8, 4), "bfloat16", accelerator)
        assert shared.tobytes() == CONTENTS.tobytes()
        tb.copy(shared.view("uint8")[0, :4], b"seen")
        del shared
        assert process.communicate("\n", PATIENCE)[0].strip() == "b'seen'"


def test_the_record_of_a_killed_writer_does_not_open_and_is_replaced(
    accelerator, vendor, cache, record
):
    export = "tb.fastdeploy.set_data_ipc(cache, record.name)"
    with exporter(accelerator, record, export) as (process, _):
        process.kill()
        process.wait(PATIENCE)
    with pytest.raises(tb.Error, match=record.name):
        share_external_data(record.name, (SIZE,), "uint8", accelerator)
    set_data_ipc(cache, record.name)
    assert record.read_bytes()[8:] == vendor.handle_of(cache.address)


def test_a_shape_beyond_the_allocation_is_refused(accelerator, vendor, record):
    export = "tb.fastdeploy.set_data_ipc(cache, record.name)"
    with exporter(accelerator, record, export), pytest.raises(tb.InvalidArgument):
        share_external_data(record.name, (SIZE, 64), "uint8", accelerator)


def test_a_tensor_that_the_record_cannot_describe_is_refused(accelerator, cache, record):
    for tensor in (cache[256:], cache[::2], tb.empty(8, "uint8", accelerator), bytearray(8)):
        with pytest.raises((tb.InvalidArgument, tb.Unsupported), match=record.name):
            set_data_ipc(tensor, record.name)
        assert not record.exists()


def test_a_missing_or_short_record_is_an_error(record):
    with pytest.raises(tb.NotFound, match=record.name):
        share_external_data(record.name, (1,), "uint8", "sim:0")
    record.write_bytes(bytes(40))
    with pytest.raises(tb.Corrupt, match="72"):
        share_external_data(record.name, (1,), "uint8", "sim:0")


@pytest.mark.parametrize("order", [1, -1], ids=["empty opened first", "empty opened last"])
@pytest.mark.parametrize("closed", ["empty", "whole"])
def test_two_openings_of_a_record_close_in_either_order(accelerator, vendor, record, order, closed):
    shapes = [("empty", (0,)), ("whole", (SIZE,))][::order]
    source = peer(
        accelerator,
        record,
        "import time",
        "from probes import GLANCE",
        "from tensorbus.fastdeploy import share_external_data",
        "def share(shape): return share_external_data(record.name, shape, 'uint8', device)",
        f"opened = {{name: share(shape) for name, shape in {shapes}}}",
        f"del opened[{closed!r}]",
        "time.sleep(GLANCE)",
        "whole = opened['whole'] if 'whole' in opened else share((size,))",
        "opened.clear()",
        "time.sleep(GLANCE)",
        "found = tb.from_blob(whole.address, size, 'uint8')",
        "print(found.device == device and found.tobytes() == random_bytes(size).tobytes())",
    )
    with exporter(accelerator, record, "tb.fastdeploy.set_data_ipc(cache, record.name)"):
        assert run_python(source, quiet=False) == "True"
