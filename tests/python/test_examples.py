"""The examples check their own results, so these run them as a user would."""

import importlib.util
import shutil
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

import tensorbus as tb
from payloads import noise
from support_remote import running

EXAMPLES = Path(__file__).parents[2] / "examples"
needs_transformers = pytest.mark.skipif(
    not importlib.util.find_spec("transformers"), reason="needs transformers"
)


def run(*command):
    return subprocess.run(command, capture_output=True, text=True, timeout=280, check=False)


def output_of(script, *arguments):
    result = run(sys.executable, EXAMPLES / script, *arguments)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_the_demo_survives_its_kills():
    output = output_of("demo.py")
    assert output.count("9 tensors match") == output.count("arrived as sent") == 5
    assert "and then PeerDied" in output


def test_the_demo_takes_a_checkpoint_of_any_dtypes(tmp_path):
    tensors = {
        "half": noise((7, 3), ml_dtypes.bfloat16),
        "scalar": np.array(3),
        "none": np.zeros((0, 2), "float32"),
    }
    save_file(tensors, tmp_path / "weights.safetensors")
    assert output_of("demo.py", tmp_path).count("3 tensors match") == 5


def test_the_demo_explains_a_bad_checkpoint(tmp_path):
    (tmp_path / "model.safetensors").write_bytes(b"short")
    result = run(sys.executable, EXAMPLES / "demo.py", tmp_path)
    assert result.returncode != 0
    assert "model.safetensors" in result.stderr
    assert "Traceback" not in result.stderr


def built_example(name, why_absent="the examples are not built"):
    program = Path(tb.__file__).parents[2] / "bin" / f"tensorbus_example_{name}"
    if not program.exists():
        pytest.skip(why_absent)
    return program


def mpirun(ranks):
    if not shutil.which("mpirun") or "open-mpi" not in run("mpirun", "--version").stdout:
        pytest.skip("needs Open MPI's mpirun")
    return ["mpirun", "--allow-run-as-root", "--oversubscribe", "-np", str(ranks)]


def test_the_cpp_example_shares_a_tensor(bus_dir):
    result = run(built_example("share"))
    assert (result.returncode, result.stdout) == (0, "version 1: the sum of w is 21\n")


@pytest.mark.parametrize(("ranks", "elements"), [(2, 256), (4, 40_001)])
def test_the_all_to_all_example_runs_under_mpirun(bus_dir, ranks, elements):
    program = built_example("symmetric_alltoall", "the examples are not built, or found no MPI")
    result = run(*mpirun(ranks), program, str(elements))
    assert result.returncode == 0, result.stdout + result.stderr
    assert sorted(result.stdout.splitlines()) == [
        f"rank {rank} received {ranks * elements} elements, 0 of them wrong"
        for rank in range(ranks)
    ]


@needs_transformers
@pytest.mark.full
@pytest.mark.timeout(300)
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda:0", marks=pytest.mark.gpu)])
def test_a_sharded_llama_generates_as_plain_transformers_does(device):
    assert output_of("generate.py", "--llama", "--device", device).count("the same tokens") == 4


@needs_transformers
@pytest.mark.full
@pytest.mark.timeout(300)
def test_gpt2_generates_as_plain_transformers_does():
    assert output_of("generate.py").count("the same tokens") == 4


def check_speculation(*arguments):
    output = output_of("speculate.py", *arguments)
    assert "All 4 equal those of plain greedy decoding" in output
    # 16 tokens take 4 steps if every guess is right, and 16 if none is.
    assert 4 < output.count("  step ") < 16


@needs_transformers
@pytest.mark.full
@pytest.mark.timeout(300)
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda:0", marks=pytest.mark.gpu)])
def test_tiny_models_stream_what_greedy_decoding_gives(device):
    check_speculation("--tiny", "--device", device)


@needs_transformers
@pytest.mark.full
@pytest.mark.timeout(300)
def test_gpt2_with_a_draft_streams_what_greedy_decoding_gives():
    check_speculation()


def test_the_softmax_example_matches_numpy_on_every_device_that_has_kernels():
    lines = output_of("softmax.py").splitlines()
    assert [line.split()[0] for line in lines if "matches NumPy" in line] == [
        device.name for device in tb.devices() if "kernels" in device.capabilities
    ]


@pytest.mark.gpu
def test_the_softmax_example_matches_numpy_on_cuda():
    assert "matches NumPy" in output_of("softmax.py", "cuda:0")


@pytest.mark.full
@pytest.mark.timeout(300)
def test_the_weight_sync_runs_between_two_hosts(hosts):
    example = sys.executable, EXAMPLES / "weight_sync.py", "--steps", "2"
    with running(hosts[0], *example, "--listen", f"{hosts[0].address}:0") as trainer:
        address = trainer.stdout.readline().split()[-1]
        with running(hosts[1], *example, "--from", address) as engine:
            output, errors = engine.communicate(timeout=280)
        assert engine.returncode == 0, errors
        assert trainer.wait(60) == 0
    assert output.count(b"parameters are byte-equal, and the logits match") == 4
    assert hosts[0].holder is None or hosts[0].bytes_sent() > 4 * 2 * 500_000


@pytest.mark.full
@pytest.mark.timeout(300)
def test_fsdp2_updates_a_tensor_parallel_copy_after_every_step():
    lines = output_of("weight_sync.py", "--steps", "3").splitlines()
    assert [line.split(":")[0].split()[-1] for line in lines] == [
        f"copy={copy}" for copy in (True, True, True, False, False, False)
    ]
    assert all("parameters are byte-equal, and the logits match" in line for line in lines)
    losses = [float(line.split("loss ")[1].split(";")[0]) for line in lines]
    assert losses[-1] < losses[0]
