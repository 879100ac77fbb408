"""The README and docs/: their blocks of code run, and their links lead somewhere.

A page's Python and shell blocks run in order, on a bus of its own. A comment such as `# prints 6`
is checked, and one such as `# tensorbus run -n 4` gives the number of ranks. snippet_notes.py has
whatever else a block needs.
"""

import os
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

import tensorbus as tb
from children import Child
from snippet_notes import NOTES, note_of
from support_hosts import has_network
from support_pages import PAGES, ROOT, Block, anchors_of, blocks_of, links_of
from support_snippets import (
    Programs,
    as_one_program,
    check_printed,
    run_compiled,
    run_console,
    run_shell,
    source_of,
    succeed,
)
from test_examples import mpirun

pytest_plugins = ["spawning"]

SCRIPTED = {"python", "sh", "console"}
COMPILED = {"c", "cpp", "cuda"}
BUILD = Path(tb.__file__).parents[2]
LIBRARY = f"-I{ROOT}/include -L{BUILD}/lib -Xlinker -rpath -Xlinker {BUILD}/lib -ltensorbus"


def runnable(languages, pages=PAGES):
    blocks = (block for page in pages for block in blocks_of(page))
    return [each for each in blocks if each.language in languages and not note_of(each).not_run]


def needing(blocks, need):
    return [block for block in blocks if need in note_of(block).needs]


def scripted_cases():
    for page in PAGES:
        blocks = runnable(SCRIPTED, [page])
        if blocks:
            yield pytest.param(page, "", id=page)
        if needing(blocks, "full"):
            yield pytest.param(page, "full", id=f"{page}-full", marks=pytest.mark.full)
        if any(re.search(r'[" ]cuda(:0|")', re.sub("#.*", "", block.text)) for block in blocks):
            yield pytest.param(page, "gpu", id=f"{page}-cuda:0", marks=pytest.mark.gpu)


def lacks(need):
    return not (has_network() if need == "ucx" else shutil.which(need))


def uses_torch(blocks):
    codes = (re.sub("#.*", "", note_of(block).before + "\n" + block.text) for block in blocks)
    return any(re.search(r"\btorch\b", code) for code in codes)


@pytest.fixture
def folder(bus_dir, tmp_path, monkeypatch, command):
    """The current one, with the files that the manual's examples name."""
    (tmp_path / "checkpoint").mkdir()
    linear = {"weight": np.arange(8, dtype="float32").reshape(2, 4), "bias": np.ones(2, "float32")}
    save_file(linear, tmp_path / "checkpoint" / "model.safetensors")
    for name in ("examples", "include"):
        (tmp_path / name).symlink_to(ROOT / name)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{command.parent}:{Path(sys.executable).parent}", prepend=":")
    monkeypatch.setenv("PYTHONPATH", f"{BUILD}/python:{Path(__file__).parent}", prepend=":")
    monkeypatch.setenv("TENSORBUS_SECRET_FILE", str(tmp_path / "secret"))
    return tmp_path


def programs_for(request, blocks, mode):
    if mode == "gpu":
        return Programs(Child.spawn, Child.kill)
    parent = request.getfixturevalue("torch_parent" if uses_torch(blocks) else "warm_parent")
    return Programs(parent.fork, parent.reap)


@pytest.mark.parametrize(("page", "mode"), list(scripted_cases()))
def test_a_page_s_python_and_shell_blocks_do_what_it_says(request, folder, page, mode):
    blocks = runnable(SCRIPTED, [page])
    for other in {"gpu", "full"} - {mode}:
        blocks = [block for block in blocks if block not in needing(blocks, other)]
    needs = {need for block in blocks for need in note_of(block).needs} - {mode}
    if lacking := sorted(filter(lacks, needs)):
        pytest.skip(f"{page} needs {' and '.join(lacking)}")
    if mode == "gpu" and page == "fastdeploy.md":
        pytest.importorskip("cupy")
    # PyTorch cannot hold sim's memory.
    device = "cuda:0" if mode == "gpu" else "cpu" if uses_torch(blocks) else "sim:0"
    programs = programs_for(request, blocks, mode)
    runners = {"python": programs.run, "sh": run_shell, "console": run_console}
    try:
        for block in blocks:
            runners[block.language](block, device)
    finally:
        programs.end()


def test_the_cpp_blocks_do_what_they_say(folder, accelerator):
    blocks = runnable({"cpp"})
    (folder / "blocks.cpp").write_text(as_one_program(blocks, accelerator))
    succeed(f"c++ -std=c++20 blocks.cpp -o blocks {LIBRARY}", "the compiler")
    for block in blocks:
        run_compiled(block, f"./blocks {block}")


@pytest.mark.parametrize("block", runnable({"c"}), ids=str)
def test_a_c_block_runs_under_mpi(folder, block):
    launcher = " ".join(mpirun(note_of(block).ranks))
    if lacks("mpicc"):
        pytest.skip("needs mpicc")
    (folder / "block.c").write_text(source_of(block, "cpu"))
    succeed(f"TENSORBUS_CC=mpicc tensorbus cc block.c -o block\n{launcher} ./block", block)


def cmake_setting(name):
    cache = BUILD / "CMakeCache.txt"
    found = cache.exists() and re.search(rf"^{name}:\w+=(.*)", cache.read_text(), re.MULTILINE)
    return found[1] if found else ""


@pytest.mark.parametrize("block", runnable({"cuda"}), ids=str)
@pytest.mark.parametrize(
    "runs",
    [
        pytest.param(False, id="compiled", marks=pytest.mark.full),
        pytest.param(True, id="run", marks=pytest.mark.gpu),
    ],
)
def test_a_cuda_block_builds_and_runs(folder, block, runs):
    nvcc = Path(cmake_setting("TENSORBUS_NVCC"))
    if not nvcc.is_file():
        pytest.skip("the build found no nvcc")
    (folder / "block.cu").write_text(source_of(block, "cuda:0"))
    options = f"-arch={cmake_setting('TENSORBUS_CUDA_ARCHITECTURE')} -L{nvcc.parents[1]}/lib"
    succeed(f"{nvcc} -std=c++20 {options} block.cu -o block {LIBRARY}", block)
    if runs:
        run_compiled(block, "./block")


@pytest.mark.parametrize("page", PAGES)
def test_every_block_is_run_or_has_a_reason_not_to_be(page):
    blocks = blocks_of(page)
    idle = [each for each in blocks if each.language not in SCRIPTED | COMPILED]
    assert [str(each) for each in idle if not note_of(each).not_run] == []
    for key in NOTES.get(page, {}):
        assert sum(key in each.text for each in blocks) == 1, f"{key!r} must pick one block"


def test_a_block_that_prints_something_else_fails():
    block = Block("README.md", 1, "python", "print(x)  # prints 1, then 2\n")
    check_printed(block, "1\n2\n")
    check_printed(block, "2\n1\n1\n", ranks=3)
    for output, ranks in [("2\n1\n", 1), ("1\n", 1), ("1\n1\n", 2), ("1\n2\n3\n", 2)]:
        with pytest.raises(AssertionError):
            check_printed(block, output, ranks)


def test_every_link_and_anchor_resolves():
    broken = [
        f"{page}: {os.path.relpath(target, ROOT)}#{anchor}"
        for page, path in PAGES.items()
        for target, anchor in links_of(path)
        if not target.exists() or (anchor and anchor not in anchors_of(target))
    ]
    assert broken == []


def test_the_readme_s_table_has_every_page():
    table = PAGES["README.md"].read_text().partition("## Documentation")[2]
    assert set(re.findall(r"\(docs/(.*?\.md)\)", table)) == PAGES.keys() - {"README.md"}
    assert NOTES.keys() <= PAGES.keys()
