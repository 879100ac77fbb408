"""OpenSHMEM from outside: compiling, launching, and how jobs end. tests/shmem has the routines."""

import itertools
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from support import PATIENCE

ROOT = Path(__file__).parents[2]
RING = ROOT / "examples" / "ring.c"
RING_OF_THREE = "PE 0 got 2, and 3 PEs got 3 in all\n"


def call(*words, stdin=None, **environment):
    return subprocess.run(
        [str(word) for word in words],
        env=os.environ | environment,
        input=stdin or "",
        capture_output=True,
        text=True,
        timeout=PATIENCE,
    )


def succeed(*words, **options):
    ended = call(*words, **options)
    assert (ended.returncode, ended.stderr) == (0, "")
    return ended.stdout


@pytest.fixture(scope="module")
def ring(command, tmp_path_factory):
    program = tmp_path_factory.mktemp("ring") / "ring"
    succeed(command, "cc", "-Wall", "-Wextra", "-Wpedantic", RING, "-o", program)
    return program


@pytest.fixture
def end(command, bus_dir):
    """Gives the job's status, its lines of output, and the library's lines of error."""
    program = command.parent / "tensorbus_shmem_endings"
    if not program.exists():
        pytest.skip("needs a build with TENSORBUS_TESTS")

    def run(last, others, pes=3):
        # The launcher must not be what ends the others.
        ended = call(command, "run", "--grace", 10 * PATIENCE, "-n", pes, program, last, others)
        errors = [line for line in ended.stderr.splitlines() if "tensorbus: rank" not in line]
        return ended.returncode, sorted(ended.stdout.splitlines()), errors

    return run


@pytest.mark.parametrize(
    "compiler",
    [
        ["cc", "-no-pie", "-O2"],
        ["cc", "-Wl,-z,norelro"],
        ["cc", "-Wl,-z,now", "-fPIE", "-pie"],
        ["c++", "-x", "c++", "-std=c++11", "-Wall", "-Wextra", "-Wpedantic"],
    ],
    ids=" ".join,
)
def test_variables_are_symmetric_however_the_program_is_linked(
    command, bus_dir, tmp_path, compiler
):
    succeed(command, *compiler, RING, "-o", tmp_path / "ring")
    assert succeed(command, "run", "-np", 3, tmp_path / "ring") == RING_OF_THREE


def test_address_sanitizer_finds_nothing_in_a_program_that_forks(command, bus_dir, tmp_path):
    program = tmp_path / "memory"
    succeed(command, "cc", "-fsanitize=address", ROOT / "tests/shmem/memory.c", "-o", program)
    # GCC 12's sanitizers cannot start under the wider address randomisation of recent kernels.
    steady = ["setarch", "-R"] if call("setarch", "-R", "true").returncode == 0 else []
    succeed(*steady, command, "run", "-n", 2, program)


def test_compiling_and_linking_can_be_apart(command, bus_dir, tmp_path):
    succeed(command, "cc", "-c", RING, "-o", tmp_path / "ring.o")
    succeed(command, "cc", tmp_path / "ring.o", "-o", tmp_path / "ring")
    assert succeed(command, "run", "-n", 3, tmp_path / "ring") == RING_OF_THREE


def test_the_compiler_can_be_chosen_and_gets_every_word(command):
    words = succeed(command, "cc", "--help", "--dir", "-c", TENSORBUS_CC="echo first").split()
    assert words[0] == "first"
    assert words[-3:] == ["--help", "--dir", "-c"]
    assert succeed(command, "c++", "--version", TENSORBUS_CXX="echo").endswith(" --version\n")
    absent = call(command, "cc", RING, TENSORBUS_CC="no-such-compiler")
    assert absent.returncode == 1
    assert 'cannot run the compiler "no-such-compiler"' in absent.stderr


@pytest.mark.parametrize("standard", ["c89", "c99", "c17"])
def test_the_headers_bear_old_standards_and_programs_macros(command, standard):
    macros = ["uint", "ulong", "size", "int64", "put", "p", "g", "test", "min", "max"]
    source = "".join(f"#define {name} ?\n" for name in macros)
    source += "#include <shmemx.h>\n#include <pshmem.h>\n"
    succeed(command, "cc", f"-std={standard}", "-Wall", "-fsyntax-only", "-xc", "-", stdin=source)


def test_a_generic_call_on_another_type_does_not_compile(command):
    source = "#include <shmem.h>\nshort x;\nvoid f(void) { shmem_atomic_inc(&x, 0); }\n"
    ended = call(command, "cc", "-fsyntax-only", "-xc", "-", stdin=source)
    assert ended.returncode != 0
    assert "shmem_has_no_routine_for_this_type" in ended.stderr


def test_mpirun_starts_a_program(ring, bus_dir):
    if not shutil.which("mpirun"):
        pytest.skip("needs mpirun")
    ended = call("mpirun", "--allow-run-as-root", "--oversubscribe", "-n", 3, ring)
    assert (ended.returncode, ended.stdout) == (0, RING_OF_THREE)


def test_a_program_with_no_launcher_is_told_of_one(ring, bus_dir):
    ended = call(ring)
    assert ended.returncode == 1
    assert ended.stderr.startswith("tensorbus: shmem_init: no launcher started this process")


def test_the_standard_variables_are_read_under_both_names(command, ring, bus_dir):
    run = [command, "run", "-n", 3, ring]
    version = succeed(command, "--version").strip() + ", OpenSHMEM 1.5\n"
    assert succeed(*run, SHMEM_VERSION="") == version + RING_OF_THREE
    assert succeed(*run, SMA_INFO="1").count("SHMEM_SYMMETRIC_SIZE") == 1
    assert call(*run, SHMEM_DEBUG="1").stderr.count("started, as one of 3") == 3
    for size in "0", ".5m", "3.1M", "20kk":
        assert succeed(*run, SHMEM_SYMMETRIC_SIZE=size) == RING_OF_THREE
    for size in "-1", "big", "4Q":
        ended = call(*run, SMA_SYMMETRIC_SIZE=size)
        assert ended.returncode == 1
        assert f'SHMEM_SYMMETRIC_SIZE is "{size}"' in ended.stderr


def standard_typed_names():
    """From the standard's tables, and not from the header's."""

    def each(*parts):
        return {"".join(pieces) for pieces in itertools.product(*map(str.split, parts))}

    exact = "int32 int64 uint32 uint64"
    unsigned = f"uint ulong ulonglong {exact}"
    amo = f"int long longlong size ptrdiff {unsigned}"
    narrow = "uchar ushort int8 int16 uint8 uint16"
    rma = f"{amo} {narrow} char schar short float double longdouble"
    both, bits, now_or_later = "shmem_ shmem_ctx_", "8 16 32 64 128", "@ _nbi"
    sets = "_all _any _some _all_vector _any_vector _some_vector"
    old, movers = "short int long longlong", "broadcast collect fcollect alltoall alltoalls"
    names = [
        each(both, rma, "_put _get _put_signal", now_or_later),
        each(both, rma, "_p _g _iput _iget"),
        each(both, "put get", f"{bits} mem", now_or_later),
        each(both, "put", f"{bits} mem", "_signal", now_or_later),
        each(both, "iput iget", bits),
        each(both, amo, "_atomic_", "fetch_add fetch_inc compare_swap", now_or_later),
        each(both, amo, "_atomic_", "add inc"),
        each(both, f"{amo} float double", "_atomic_", "fetch swap fetch_nbi swap_nbi set"),
        each(both, unsigned, "_atomic_fetch_", "and or xor", now_or_later),
        each(both, unsigned, "_atomic_", "and or xor"),
        each("shmem_", f"{amo} short ushort", "_wait_until _test", f"@ {sets}"),
        each("shmem_", rma, "_", movers),
        each("shmem_", movers, "mem 32 64"),
        each("shmem_", f"{unsigned} {narrow} size", "_and _or _xor", "_reduce"),
        each("shmem_", rma, "_min _max", "_reduce"),
        each("shmem_", f"{rma} complexf complexd", "_sum _prod", "_reduce"),
        each("shmem_", old, "_and _or _xor", "_to_all"),
        each("shmem_", f"{old} float double longdouble", "_min _max _sum _prod", "_to_all"),
        each("shmem_complex", "f d", "_sum _prod", "_to_all"),
        each("shmem_", amo, "_add _fadd _inc _finc _cswap _wait"),
        each("shmem_", f"{amo} float double", "_fetch _set _swap"),
    ]
    return {name.replace("@", "") for name in set().union(*names)}


def test_the_library_has_every_routine_under_both_its_names(command):
    library = next(command.parent.parent.glob("lib*/libtensorbus_shmem.so"))
    rows = map(str.split, succeed("nm", "-D", "--defined-only", library).splitlines())
    kinds = {name: kind for _, kind, name in rows if not name.startswith(("_Z", "shmemx_"))}
    replaceable = {name for name, kind in kinds.items() if kind == "W"}
    assert standard_typed_names() <= replaceable
    assert set(kinds) - replaceable == {"p" + name for name in replaceable}
    uses = "".join(f"(void)({name}); (void)p{name};\n" for name in replaceable)
    source = f"#include <shmem.h>\n#include <pshmem.h>\nvoid f(void) {{ {uses} }}"
    succeed(command, "cc", "-fsyntax-only", "-xc", "-", stdin=source)


@pytest.mark.parametrize(
    ("misuse", "routine", "cause"),
    [
        ("stack", "shmem_long_p", "which is not symmetric"),
        ("overrun", "shmem_long_put", "needs 72 bytes"),
        ("strided_overrun", "shmem_long_iget", "symmetric memory ends after 64"),
        ("huge", "shmem_long_get", "more than memory can hold"),
        ("freed", "shmem_long_atomic_inc", "which is not symmetric"),
        ("constant", "shmem_long_p", "which is a constant"),
        ("misaligned", "shmem_int_atomic_set", "not aligned to its 4 bytes"),
        ("null", "shmem_putmem", "source is null"),
        ("fetch", "shmem_long_atomic_fetch_nbi", "a pointer is null"),
        ("pe", "shmem_long_g", "PE 3 is out of range"),
        ("context", "shmem_ctx_long_g", "the context is the invalid handle"),
        ("team", "shmem_team_sync", "has been destroyed"),
        ("free", "shmem_free", "not an address that an allocation returned"),
        ("comparison", "shmem_long_wait_until", "cmp is 17"),
        ("signal", "shmem_putmem_signal", "sig_op is 5"),
        ("unlock", "shmem_clear_lock", "the lock is not set"),
        ("set", "shmem_barrier", "does not hold this PE"),
        ("reduce", "shmem_long_sum_reduce", "dest is"),
    ],
)
def test_a_misuse_ends_the_job_with_one_line(end, misuse, routine, cause):
    status, output, [line] = end(misuse, "barrier")
    assert status == 1
    assert line.startswith(f"tensorbus: {routine} on PE 2: ")
    assert cause in line
    assert output == ["buffered 0", "buffered 1", "buffered 2"]


WAITS = {
    "barrier": "shmem_barrier_all",
    "flag": "shmem_long_wait_until",
    "lock": "shmem_set_lock",
    "malloc": "shmem_malloc",
    "team": "shmem_team_sync",
    "used_set": "shmem_barrier",
    "active_set": "shmem_barrier",
}


@pytest.mark.parametrize("wait", [*WAITS, "nothing"])
def test_a_killed_pe_ends_the_others_wherever_they_are(end, wait):
    status, _, [line] = end("kill", wait)
    assert status == 128 + 9
    # In an active set's own group it has another rank.
    assert " of the group died" in line
    # A PE that is slow to reach its call may be between calls.
    assert line.split()[1] in (WAITS.get(wait), "between")


@pytest.mark.parametrize("wait", WAITS)
def test_a_pe_that_exits_early_ends_those_that_wait_for_it(end, wait):
    status, _, [line] = end("exit", wait)
    assert status == 1
    assert line.startswith(f"tensorbus: {WAITS[wait]} on PE ")
    assert " of the group left" in line


@pytest.mark.parametrize("wait", WAITS)
def test_a_pe_that_finalises_early_ends_those_that_wait_for_it(end, wait):
    status, _, [line] = end("finalize", wait)
    assert status == 1
    assert line.endswith("; PEs in shmem_finalize: 1")


def test_pes_that_disagree_end_the_job(end):
    status, _, [line] = end("larger", "malloc")
    assert status == 1
    assert "the ranks disagree" in line


def test_a_call_before_initialising_says_so(end):
    status, _, [line] = end("uninitialised", "nothing", pes=1)
    assert status == 1
    assert line.startswith("tensorbus: shmem_barrier_all: this process is not a PE")


@pytest.mark.parametrize("wait", ["barrier", "flag", "nothing"])
def test_global_exit_gives_its_status_and_flushes_every_pe(end, wait):
    buffered = ["buffered 0", "buffered 1", "buffered 2"]
    assert end("global_exit", wait) == (7, [*buffered, "handler"], [])
    assert end("global_success", wait) == (0, buffered, [])
