"""Runs the manual's blocks of code in the current folder, and checks what they print."""

import contextlib
import io
import ipaddress
import os
import re
import secrets
import signal
import subprocess
import tempfile

from children import TIMEOUT
from snippet_notes import note_of
from support_groups import Ranks


def source_of(block, device):
    """The block with what its note adds, on that device in place of cuda:0."""
    note, text = note_of(block), block.text
    for old, new in note.swap.items():
        assert old in text, f"{block} no longer has {old!r}, which its note replaces"
        text = text.replace(old, new)
    for address in re.findall(r"\b\d+\.\d+\.\d+\.\d+\b", text):
        assert ipaddress.ip_address(address).is_loopback, f"{block} would reach {address}"
    return f"{note.before}\n{text}{note.after}\n".replace("cuda:0", device)


def ranks_of(block):
    return note_of(block).ranks or block.ranks


def check_printed(block, output, ranks=1):
    """Several ranks print in any order, and may each print the same."""
    collect = list if ranks == 1 else set
    if block.stated:
        assert collect(output.splitlines()) == collect(block.stated), f"{block} printed {output!r}"


def bash(script):
    """Gives its status and output. What it leaves running in the background is killed."""
    with tempfile.TemporaryFile("w+") as output:
        streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
        words = ["bash", "-e", "-o", "pipefail", "-c", script]
        with subprocess.Popen(words, start_new_session=True, **streams) as shell:
            try:
                shell.wait(2 * TIMEOUT)
            finally:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(shell.pid, signal.SIGKILL)
        output.seek(0)
        return shell.returncode, output.read()


def succeed(script, what):
    status, output = bash(script)
    assert status == 0, f"{what} ended with {status}:\n{output}"
    return output


def run_shell(block, device):
    """A page's later blocks see the variables that its earlier ones export."""
    script = f"[ ! -e .exports ] || . ./.exports\n{source_of(block, device)}export -p > .exports"
    check_printed(block, succeed(script, block))


def run_console(block, device):
    """Lines that start with `$ ` are commands, and the rest is all that they print."""
    note, lines = note_of(block), block.text.splitlines()
    commands = "\n".join(line[2:] for line in lines if line.startswith("$ "))
    shown = "".join(f"{line}\n" for line in lines if not line.startswith("$ "))
    script = f"{{ :\n{note.before}\n}} > /dev/null\n{commands}"
    status, output = bash(script.replace("cuda:0", device))
    assert status == note.status, f"{block} ended with {status}:\n{output}"
    if note.varies:
        output, shown = (re.sub(note.varies, "", text) for text in (output, shown))
    assert output == shown, f"{block} printed:\n{output}"


class Programs:
    """Runs a page's Python blocks. One that starts with an import is a new program, and any other
    goes on in the processes of the last."""

    def __init__(self, start, end):
        self._start, self._end = start, end
        self._current, self._running = Ranks(), []

    def run(self, block, device):
        def execute(me, source, name):
            with contextlib.redirect_stdout(io.StringIO()) as output:
                exec(compile(source, name, "exec"), me.scope)
            return output.getvalue()

        note = note_of(block)
        if not self._current or block.text.startswith(("import ", "from ")):
            # A kill shows that no example leans on an earlier one's process, unless it says so.
            if not note.keeps_earlier:
                self.end()
            self._launch(ranks_of(block))
        if note.kills is not None:
            self._current.pop(note.kills).kill()
        outputs = self._current.run(execute, source_of(block, device), str(block))
        check_printed(block, "".join(outputs), len(outputs))

    def _launch(self, size):
        def enter(me, folder, environment):
            os.chdir(folder)
            os.environ.update(environment)
            me.scope = {"__name__": "__main__"}

        self._current = Ranks(self._start() for _ in range(size))
        self._running += self._current
        job = {"TENSORBUS_JOB": secrets.token_hex(8), "TENSORBUS_SIZE": str(size)}
        for rank, child in enumerate(self._current):
            place = dict.fromkeys(("TENSORBUS_RANK", "RANK"), str(rank))
            child.start(enter, os.getcwd(), {**os.environ, **job, **place})
        self._current.results()

    def end(self):
        while self._running:
            self._end(self._running.pop())


def as_one_program(blocks, device):
    """The headers take most of the time to compile. The program's argument names a block."""
    includes, bodies, calls = {"#include <string>"}, [], []
    for number, block in enumerate(blocks):
        source = source_of(block, device).replace("int main()", "void run()")
        includes.update(re.findall(r"^#include <.*?>", source, re.MULTILINE))
        body = re.sub(r"^#include .*", "", source, flags=re.MULTILINE)
        bodies.append(f"namespace block_{number} {{\n{body}}}")
        calls.append(f'if (name == "{block}") return block_{number}::run(), 0;')
    main = "int main(int, char** words) { const std::string name = words[1];"
    return "\n".join([*sorted(includes), *bodies, main, *calls, "return 1; }"])


def run_compiled(block, program):
    launcher = f"tensorbus run -n {ranks_of(block)}"
    check_printed(block, succeed(f"{launcher} {program}", block), ranks_of(block))
