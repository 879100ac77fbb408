"""Loading and saving, with the safetensors library as the oracle in both directions."""

import json
import math
import os
import random
import resource
import signal
import struct
import subprocess
import sys

import numpy as np
import pytest
import safetensors
import safetensors.numpy

import tensorbus as tb

DTYPES = {
    "BOOL": ("bool", 8),
    "F4": ("float4_e2m1fn", 4),
    "F6_E2M3": ("float6_e2m3fn", 6),
    "F6_E3M2": ("float6_e3m2fn", 6),
    "F8_E4M3": ("float8_e4m3fn", 8),
    "F8_E4M3FNUZ": ("float8_e4m3fnuz", 8),
    "F8_E5M2": ("float8_e5m2", 8),
    "F8_E5M2FNUZ": ("float8_e5m2fnuz", 8),
    "F8_E8M0": ("float8_e8m0fnu", 8),
    "BF16": ("bfloat16", 16),
    "C64": ("complex64", 64),
    **{f"F{bits}": (f"float{bits}", bits) for bits in (16, 32, 64)},
    **{f"I{bits}": (f"int{bits}", bits) for bits in (8, 16, 32, 64)},
    **{f"U{bits}": (f"uint{bits}", bits) for bits in (8, 16, 32, 64)},
}


def frame(header, data=b""):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + data


def entry(start, end, shape=None, dtype="U8"):
    shape = [end - start] if shape is None else shape
    return {"dtype": dtype, "shape": shape, "data_offsets": [start, end]}


def file_of_every_dtype():
    """The tensors lie in no order of width, so most of them are misaligned in the file."""
    header, data = {}, b""
    for code, (_, bits) in DTYPES.items():
        shapes = [[3, 4], [0, 4], [5, 1, 12]] + ([[], [7]] if bits >= 8 else [])
        for shape in shapes:
            content = random.Random(code).randbytes(math.prod(shape) * bits // 8)
            header[f"{code}{shape}"] = entry(len(data), len(data) + len(content), shape, code)
            data += content
    return frame(header, data)


def read_by_oracle(*paths):
    return {
        name: (DTYPES[tensor["dtype"]][0], tuple(tensor["shape"]), bytes(tensor["data"]))
        for path in paths
        for name, tensor in safetensors.deserialize(path.read_bytes())
    }


def read_from_bus(bus, name="model"):
    with bus.open(name) as snapshot:
        return {key: (t.dtype, tuple(t.shape), t.tobytes()) for key, t in snapshot.items()}


def write_shards(folder, index=True):
    """Three shards of two tensors each."""
    paths, weight_map = [], {}
    for number in (1, 2, 3):
        path = folder / f"model-{number:05}-of-00003.safetensors"
        tensors = {f"layer{number}.{key}": np.arange(6.0) * number + ord(key) for key in "wé"}
        safetensors.numpy.save_file(tensors, path, metadata={"format": "pt"})
        weight_map |= dict.fromkeys(tensors, path.name)
        paths.append(path)
    if index:
        write_index(folder, weight_map)
    return paths, weight_map


def write_index(folder, weight_map, encoding="utf-8", newline="\n"):
    document = {"metadata": {"total_size": 288}, "weight_map": weight_map}
    path = folder / "model.safetensors.index.json"
    path.write_text(json.dumps(document, indent=2, ensure_ascii=False), encoding, newline=newline)
    return path


@pytest.fixture
def refuses(bus):
    """Checks that a load fails as expected, and that the version before it is still whole."""
    version = bus.publish("model", {"w": np.arange(1000, dtype=np.int32)})
    before = read_from_bus(bus)

    def check(path, error, cause):
        with pytest.raises(error, match=cause):
            bus.load("model", path)
        assert bus.open("model").version == version
        assert read_from_bus(bus) == before

    return check


def test_every_dtype_loads_and_saves_as_the_library_reads_it(bus, device, tmp_path):
    source, saved = tmp_path / "source.safetensors", tmp_path / "saved.safetensors"
    source.write_bytes(file_of_every_dtype())
    bus.load("model", source, device=device)
    assert read_from_bus(bus) == read_by_oracle(source)

    snapshot = bus.open("model")
    for name, tensor in snapshot.items():
        assert tensor.device == device
        assert tensor.address % max(1, DTYPES[name.split("[")[0]][1] // 8) == 0
    snapshot.save(saved)
    assert read_by_oracle(saved) == read_by_oracle(source)


def test_tensors_larger_than_any_staging_buffer_survive_a_round_trip(bus, device, tmp_path):
    generator = np.random.default_rng(0)
    tensors = {
        name: np.frombuffer(generator.bytes(size), np.uint8)
        for name, size in {"a": 3, "b": 70 * 2**20 + 1, "c": 2**22 - 1, "d": 5}.items()
    }
    source, saved = tmp_path / "source.safetensors", tmp_path / "saved.safetensors"
    safetensors.numpy.save_file(tensors, source)
    reports = []
    bus.load("model", source, device=device, progress=lambda *report: reports.append(report))
    snapshot = bus.open("model")
    snapshot.save(saved)

    total = sum(array.nbytes for array in tensors.values())
    assert reports == sorted(reports)
    assert reports[-1] == (total, total)
    reloaded = safetensors.numpy.load_file(saved)
    for name, array in tensors.items():
        assert np.array_equal(np.frombuffer(snapshot[name].tobytes(), np.uint8), array)
        assert np.array_equal(reloaded[name], array)


def test_metadata_is_kept_and_the_callers_is_added(bus, tmp_path):
    source = tmp_path / "source.safetensors"
    safetensors.numpy.save_file({"w": np.ones(2)}, source, metadata={"a": "é\n\0", "b": "file"})
    bus.load("model", source, metadata={"b": "caller"}, step=7)
    snapshot = bus.open("model")
    snapshot.save(tmp_path)
    assert (snapshot.step, snapshot.metadata) == (7, {"a": "é\n\0", "b": "caller"})
    with safetensors.safe_open(tmp_path / "model.safetensors", "numpy") as saved:
        assert saved.metadata().items() >= snapshot.metadata.items()


@pytest.mark.parametrize(
    "content",
    [
        frame({}),
        frame({"__metadata__": None, "w": entry(0, 1)}, b"x"),
        frame(b' \n{"w": {"dtype": "U8", "shape": [], "data_offsets": [0, 1], "x": [{}]}}  ', b"x"),
        frame({"b": entry(0, 1), "a": entry(1, 2), "empty": entry(1, 1)}, b"xy"),
        frame({" ": entry(0, 1), 'a/b "\U0001f600"\n': entry(1, 2)}, b"xy"),
        frame(json.dumps({"w": entry(0, 1)}).encode().ljust(0x0280), b"x"),
    ],
    ids=["no tensors", "null metadata", "extras", "unordered", "odd names", "starts as a pickle"],
)
def test_an_unusual_but_valid_file_loads(bus, tmp_path, content):
    path = tmp_path / "odd.safetensors"
    path.write_bytes(content)
    bus.load("model", path)
    assert read_from_bus(bus) == read_by_oracle(path)


LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 9\n"
ONE = json.dumps(entry(0, 1)).encode()
CORRUPT_FILES = {
    "empty": (b"", "empty"),
    "cut in the length": (b"\x40\0\0", "truncated"),
    "cut in the header": (frame({"w": entry(0, 4)})[:-9], "truncated"),
    "cut in the data": (frame({"w": entry(0, 4)}, b"abc"), "truncated"),
    "trailing bytes": (frame({"w": entry(0, 1)}, b"abc"), "2 trailing bytes"),
    "zeros": (bytes(4096), "unfinished download"),
    "lfs pointer": (LFS_POINTER, "git lfs pull"),
    "pickle": (b"\x80\x04\x95\x0a\0\0\0\0\0\0\0}\x94\x8c\x01w\x94K\x01s.", "pickle"),
    "zip": (b"PK\x03\x04" + bytes(60), "torch.save"),
    "gguf": (b"GGUF\x03\0\0\0" + b"{" + bytes(60), "GGUF"),
    "html": (b"\n<!DOCTYPE html><html>401</html>", "HTML"),
    "text": (b"Entry not found", "Entry not found"),
    "huge header": (struct.pack("<Q", 100_000_001) + b"{}", "limit is 100000000"),
    "bad json": (frame(b'{"w": }'), "not valid"),
    "bad utf-8": (frame(b'{"\xff": ' + ONE + b"}", b"x"), "not valid"),
    "nul padding": (frame(b"{}\0\0"), "NUL"),
    "deep nesting": (frame(b'{"w": ' + b"[" * 100_000), "nests deeper"),
    "duplicate": (frame(b'{"w": %s, "w": %s}' % (ONE, ONE), b"x"), '"w" twice'),
    "hole": (frame({"a": entry(0, 1), "b": entry(2, 3)}, b"abc"), "hole of 1"),
    "overlap": (frame({"a": entry(0, 2), "b": entry(1, 3)}, b"abc"), '"a" and "b" overlap'),
    "wrong size": (frame({"w": entry(0, 3, [1], "F32")}, b"abc"), "needs 4 bytes"),
    "backwards": (frame({"w": entry(1, 0, [1])}, b"a"), "data_offsets"),
    "overflow": (frame({"w": entry(0, 0, [2**32, 2**32])}), "overflows"),
    "vast": (frame({"w": entry(0, 2**59)}), "truncated"),
    "negative": (frame({"w": entry(0, 1, [-1, -1])}, b"a"), "whole numbers"),
    "fraction": (frame({"w": entry(0, 1, [1.5])}, b"a"), "whole numbers"),
    "half a byte": (frame({"w": entry(0, 2, [3], "F4")}, b"ab"), "whole bytes"),
    "not an entry": (frame({"w": 1}), "no dtype"),
    "no shape": (frame({"w": {"dtype": "U8", "data_offsets": [0, 1]}}, b"a"), "no shape"),
    "number in metadata": (frame({"__metadata__": {"step": 1}}), '"step" is not a string'),
}


@pytest.mark.parametrize(("content", "cause"), CORRUPT_FILES.values(), ids=CORRUPT_FILES)
def test_a_corrupt_file_is_refused_with_its_cause(refuses, tmp_path, content, cause):
    path = tmp_path / "bad.safetensors"
    path.write_bytes(content)
    refuses(path, tb.Corrupt, f'bad.safetensors": .*{cause}')


def test_a_damaged_header_loads_only_if_the_library_reads_the_same(bus, tmp_path):
    good = frame({"a": entry(0, 8, [2], "F32"), "b": entry(8, 14, [2, 3])}, bytes(range(14)))
    path, generator, refused = tmp_path / "damaged.safetensors", random.Random(0), 0
    for position in list(range(len(good))) * 4:
        byte = generator.choice(b'\x00\xff 0128-.e"{}[],:')
        path.write_bytes(good[:position] + bytes([byte]) + good[position + 1 :])
        try:
            bus.load("model", path)
        except (tb.Corrupt, tb.Unsupported):
            refused += 1
            with pytest.raises(safetensors.SafetensorError):
                read_by_oracle(path)
        else:
            assert read_from_bus(bus) == read_by_oracle(path)
    assert 0 < refused < 4 * len(good)


def test_an_unknown_dtype_is_named(refuses, tmp_path):
    (tmp_path / "model.safetensors").write_bytes(frame({"w": entry(0, 1, dtype="Q9")}, b"a"))
    refuses(tmp_path, tb.Unsupported, 'tensor "w".*"Q9"')


def test_a_tensor_without_a_name_is_refused(refuses, tmp_path):
    (tmp_path / "model.safetensors").write_bytes(frame({"": entry(0, 1)}, b"a"))
    refuses(tmp_path, tb.InvalidArgument, "cannot be empty")


def test_what_is_not_a_file_is_named(refuses, tmp_path):
    os.mkfifo(tmp_path / "fifo")
    (tmp_path / "link").symlink_to("../blobs/gone")
    refuses(tmp_path / "fifo", tb.InvalidArgument, "is a pipe")
    refuses(tmp_path / "link", tb.NotFound, "dangling.*blobs/gone")
    refuses(tmp_path / "absent", tb.NotFound, "absent")


def test_a_load_cancelled_from_its_progress_callback_changes_nothing(bus, device, tmp_path):
    paths, _ = write_shards(tmp_path)
    version = bus.load("model", paths[0], device=device)
    with pytest.raises(ZeroDivisionError):
        bus.load("model", tmp_path, device=device, progress=lambda done, total: 1 / 0)
    assert bus.open("model").version == version
    assert read_from_bus(bus) == read_by_oracle(paths[0])


@pytest.mark.parametrize("index", [True, False])
def test_a_sharded_folder_loads(bus, device, tmp_path, index):
    paths, _ = write_shards(tmp_path, index)
    (tmp_path / "._model-00001-of-00003.safetensors").write_bytes(b"resource fork")
    bus.load("model", tmp_path, device=device)
    assert read_from_bus(bus) == read_by_oracle(*paths)
    assert bus.open("model").metadata == {"format": "pt"}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
def test_an_index_saved_on_windows_loads(bus, tmp_path, encoding):
    paths, weight_map = write_shards(tmp_path)
    paths.append(tmp_path / "\u6a21\U0001f600.safetensors")
    safetensors.numpy.save_file({"extra": np.ones(1)}, paths[-1])
    bus.load(
        "model", write_index(tmp_path, weight_map | {"extra": paths[-1].name}, encoding, "\r\n")
    )
    assert read_from_bus(bus) == read_by_oracle(*paths)


def test_a_hub_cache_of_symbolic_links_loads(bus, refuses, tmp_path):
    blobs, revision = tmp_path / "blobs", tmp_path / "snapshots" / "main"
    blobs.mkdir()
    revision.mkdir(parents=True)
    paths, _ = write_shards(revision)
    for number, path in enumerate(list(revision.iterdir())):
        path.rename(blobs / str(number))
        path.symlink_to(f"../../blobs/{number}")
    refuses(tmp_path, tb.NotFound, "under its snapshots/")
    bus.load("model", revision)
    assert read_from_bus(bus) == read_by_oracle(*paths)


def test_the_index_chooses_between_two_copies_of_a_tensor(bus, refuses, tmp_path):
    paths, weight_map = write_shards(tmp_path, index=False)
    expected = read_by_oracle(*paths)
    stale = safetensors.numpy.load_file(paths[2]) | {"layer1.w": np.zeros(6)}
    safetensors.numpy.save_file(stale, paths[2])
    refuses(tmp_path, tb.Corrupt, '"layer1.w" is in both')
    write_index(tmp_path, weight_map)
    bus.load("model", tmp_path)
    assert read_from_bus(bus) == expected


@pytest.mark.parametrize(
    ("change", "error", "cause"),
    [
        ({"w": "absent.safetensors"}, tb.NotFound, 'absent.safetensors" is missing'),
        ({"w": "model-00001-of-00003.safetensors"}, tb.Corrupt, '"w" in .* lacks it'),
        ({"layer2.w": "model-00001-of-00003.safetensors"}, tb.Corrupt, "lacks it"),
        ({"w": "a/../../model.safetensors"}, tb.Corrupt, "outside its folder"),
        ({"w": "/absent/model.safetensors"}, tb.Corrupt, "outside its folder"),
        ({"w": None}, tb.Corrupt, "no file name"),
    ],
)
def test_a_wrong_index_is_refused(refuses, tmp_path, change, error, cause):
    _, weight_map = write_shards(tmp_path)
    write_index(tmp_path, weight_map | change)
    refuses(tmp_path, error, cause)


def test_one_bad_shard_is_named(refuses, tmp_path):
    paths, _ = write_shards(tmp_path)
    paths[2].write_bytes(LFS_POINTER)
    refuses(tmp_path, tb.Corrupt, "00003-of-00003.*git-lfs pointer")


@pytest.mark.parametrize(
    ("names", "error", "cause"),
    [
        (["config.json"], tb.NotFound, "no .safetensors file"),
        (["pytorch_model.bin"], tb.NotFound, "pickle such as .pytorch_model.bin"),
        (["model.gguf"], tb.NotFound, "GGUF"),
        (["a.safetensors", "b.safetensors"], tb.InvalidArgument, "more than one"),
        (["a.safetensors.index.json", "b.safetensors.index.json"], tb.InvalidArgument, "than one"),
        (["m-00001-of-00002.safetensors"], tb.NotFound, "lacks shard 2 of 2"),
        (["m-1-of-2.safetensors", "m-2-of-3.safetensors"], tb.InvalidArgument, "more than one"),
    ],
)
def test_a_folder_without_exactly_one_checkpoint_is_refused(refuses, tmp_path, names, error, cause):
    for name in names:
        (tmp_path / name).write_bytes(frame({}))
    refuses(tmp_path, error, cause)


def test_ties_and_strided_views_are_saved_as_plain_tensors(bus, device, tmp_path):
    base = np.arange(24, dtype=np.float32).reshape(4, 6)
    tensors = {"a": base, "tied": base, "turned": base.T, "gaps": base[::-1, ::2]}
    tensors |= {"spread": np.broadcast_to(np.int8(3), (2, 5)), "wide": np.arange(3)}
    bus.publish("model", tensors, device=device)
    path = tmp_path / "saved.safetensors"
    bus.open("model").save(path)
    assert read_by_oracle(path) == {
        name: (array.dtype.name, array.shape, array.tobytes()) for name, array in tensors.items()
    }
    content = path.read_bytes()
    (length,) = struct.unpack_from("<Q", content)
    header = json.loads(content[8 : 8 + length])
    for name, array in tensors.items():
        assert (8 + length + header[name]["data_offsets"][0]) % array.itemsize == 0


def test_paired_fp4_is_saved_with_its_last_dimension_doubled(bus, tmp_path):
    packed = np.arange(6, dtype=np.uint8).reshape(2, 3)
    bus.publish("model", {"w": tb.as_tensor(packed).view("float4_e2m1fn_x2")})
    bus.open("model").save(tmp_path)
    expected = {"w": ("float4_e2m1fn", (2, 6), packed.tobytes())}
    assert read_by_oracle(tmp_path / "model.safetensors") == expected


@pytest.mark.parametrize(
    ("name", "dtype", "cause"),
    [("w", "complex128", "complex128"), ("__metadata__", "i1", "reserves")],
)
def test_what_the_format_cannot_hold_leaves_the_old_file(bus, tmp_path, name, dtype, cause):
    path = tmp_path / "saved.safetensors"
    path.write_bytes(b"old")
    bus.publish("model", {name: np.ones(2, dtype)})
    with pytest.raises(tb.Unsupported, match=cause):
        bus.open("model").save(path)
    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], b"old")


@pytest.mark.parametrize("killed", [True, False], ids=["killed", "write fails"])
def test_a_save_that_ends_half_way_leaves_the_old_file(bus, tmp_path, killed):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, 2**20))

    path = tmp_path / "saved.safetensors"
    path.write_bytes(b"old")
    bus.publish("model", {"w": np.ones(2**21, np.uint8)})
    # The kernel kills a process that writes past its limit, unless it ignores the signal.
    script = (
        "import signal, sys, tensorbus;"
        f"signal.signal(signal.SIGXFSZ, signal.{'SIG_DFL' if killed else 'SIG_IGN'});"
        "tensorbus.Bus().open('model').save(sys.argv[1])"
    )
    result = subprocess.run(
        [sys.executable, "-B", "-c", script, path],
        preexec_fn=limit_file_size,
        capture_output=True,
        timeout=60,
    )
    assert path.read_bytes() == b"old"
    if killed:
        assert result.returncode == -signal.SIGXFSZ
    else:
        assert b"File too large" in result.stderr
        assert list(tmp_path.iterdir()) == [path]
