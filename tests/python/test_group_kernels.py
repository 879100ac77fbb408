"""Programs that use device/group.cuh. Its calls themselves are tested in tests/cpp."""

import shutil

import pytest

from test_examples import built_example, mpirun, run

MEMCHECK = ["compute-sanitizer", "--tool=memcheck", "--error-exitcode=9", "--report-api-errors=no"]


@pytest.fixture
def example(bus_dir):
    return built_example("symmetric_alltoall_cuda", "the examples found no nvcc, or no MPI")


def built_tests(name):
    return built_example("share").with_name(name)


def check_exchange(result, ranks, elements):
    assert result.returncode == 0, result.stdout + result.stderr
    assert sorted(line for line in result.stdout.splitlines() if line.startswith("rank")) == [
        f"rank {rank} received {ranks * elements} elements in {kind} memory, 0 of them wrong"
        for rank in range(ranks)
        for kind in ("cudaMalloc", "virtual")
    ]


@pytest.mark.gpu
@pytest.mark.parametrize(("ranks", "elements"), [(2, 256), (4, 40_001)])
def test_the_example_runs_under_mpirun(example, ranks, elements):
    check_exchange(run(*mpirun(ranks), example, str(elements)), ranks, elements)


@pytest.mark.gpu
@pytest.mark.parametrize(("ranks", "elements"), [(2, 40_001), (4, 256)])
def test_the_example_runs_with_threads(example, ranks, elements):
    check_exchange(run(example, "--threads", str(ranks), str(elements)), ranks, elements)


def test_the_example_explains_a_bad_argument(example):
    result = run(example, "--threads", "65")
    assert (result.returncode, result.stderr) == (1, '"65" is not a number from 1 to 64\n')


needs_memcheck = pytest.mark.skipif(not shutil.which(MEMCHECK[0]), reason="needs compute-sanitizer")


# It may run a process's kernels one at a time, so the ranks are processes.
@needs_memcheck
@pytest.mark.gpu
@pytest.mark.full
def test_memcheck_finds_nothing_in_the_example(example):
    result = run(*mpirun(2), *MEMCHECK, example, "1001")
    check_exchange(result, 2, 1001)
    assert result.stdout.count("ERROR SUMMARY: 0 errors") == 2


@needs_memcheck
@pytest.mark.gpu
@pytest.mark.full
@pytest.mark.timeout(300)
def test_memcheck_finds_nothing_in_any_call():
    chosen = "--gtest_filter=KernelCalls.*/cuda_2_processes"
    result = run(*MEMCHECK, "--target-processes=all", built_tests("tensorbus_tests"), chosen)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "PASSED  ] 7 tests" in result.stdout
    assert "ERROR SUMMARY: 0 errors" in result.stdout


@pytest.mark.full
@pytest.mark.parametrize("target", ["sm_75", "sm_90", "gfx90a", "gfx1030"])
def test_nvrtc_and_hip_compile_every_call(target):
    program = built_tests("tensorbus_gpu_compiler_tests")
    result = run(program, "--gtest_also_run_disabled_tests", f"--gtest_filter=*OnAGroup/{target}")
    assert result.returncode == 0, result.stdout
    if "SKIPPED" in result.stdout:
        pytest.skip(f"there is no compiler for {target}")
    assert "PASSED  ] 1 test" in result.stdout
