"""Runs the code blocks of a Markdown page in the current folder: ``python pages.py PAGE``.

Python blocks share one namespace; one that starts with ``# file: name.py`` is written to that file
instead. In a console block the ``$`` lines share one shell, and each must exit 0, or with N where
it ends in ``# exits N``.

Output that a page shows must be the real one: the lines under a command, and a ``text`` block right
after a Python block. There ``...`` stands for any text, or alone on its line for any lines.
"""

import contextlib
import io
import re
import subprocess
import sys
import tempfile
import textwrap
import types
from pathlib import Path
from typing import NamedTuple

#: The README's commands that run this very test suite. .ci/run runs those.
RECURSIVE = re.compile(r"\bpytest\b|\.ci/run")
#: A size of rounding, such as 7e-12, differs from one processor to the next.
ROUNDING = re.compile(r"(?<![\d.])\de-\d+")


class Block(NamedTuple):
    language: str
    code: str
    line: int


def blocks(page):
    """Return the fenced blocks of a page, those inside a MyST directive too."""
    text = page.read_text("utf-8")
    fence = re.compile(r"(?ms)^ *(`{3,})(?:\{code-block\} *)?([^\s`]*)[^\n]*\n(.*?)^ *\1 *$")
    found, position = [], 0
    while match := fence.search(text, position):
        line = text.count("\n", 0, match.start(3))
        found.append(Block(match[2], textwrap.dedent(match[3]), line))
        holds_fences = match[2].startswith("{") and len(match[1]) > 3
        position = match.start(3) if holds_fences else match.end()
    return found


def transcript(page, block):
    """Return each command of a console block, with the output that is shown for it."""
    found = re.findall(r"(?m)^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", block.code)
    return [pair for pair in found if not (page.name == "README.md" and RECURSIVE.search(pair[0]))]


def commands(page, block):
    return [command for command, _ in transcript(page, block)]


def is_shown(shown, real):
    """Say whether a page's output is the real one. Blank lines do not count."""

    def lines(text):
        return [ROUNDING.sub("1e-9", line.rstrip()) for line in text.splitlines() if line.strip()]

    pattern = "".join(
        r"(?:.*\n)*"
        if line.strip() == "..."
        else ".*".join(map(re.escape, line.split("..."))) + r"\n"
        for line in lines(shown)
    )
    return re.fullmatch(pattern, "".join(f"{line}\n" for line in lines(real))) is not None


def compare(page, block, shown, real):
    if shown.strip() and not is_shown(shown, real):
        sys.exit(f"{page.name}:{block.line}: the page shows\n{shown}\nbut the output is\n{real}")


def run_console(page, block, folder):
    script = ""
    for number, command in enumerate(commands(page, block), 1):
        status = expected[1] if (expected := re.search(r"# exits (\d+)\s*$", command)) else 0
        place, output = f"command {number} of the block at line {block.line}", f"{folder}/{number}"
        script += f"{{ {command}\n}} > {output} 2>&1\nstatus=$?\n[ $status = {status} ] || "
        script += f'{{ cat {output}; echo "{place} exited $status, not {status}" >&2; exit 1; }}\n'
    if subprocess.run(["bash", "-c", script]).returncode:
        sys.exit(f"{page.name}:{block.line}: a command failed")
    for number, (_, shown) in enumerate(transcript(page, block), 1):
        compare(page, block, shown, Path(folder, str(number)).read_text("utf-8"))


def run_page(page):
    sys.path[0] = str(Path.cwd())
    sys.modules["__main__"] = module = types.ModuleType("__main__")
    printed, end = "", None  # of the last Python block
    for block in blocks(page):
        if block.language == "console":
            with tempfile.TemporaryDirectory() as folder:
                run_console(page, block, folder)
        elif block.language == "text" and block.line == end:
            compare(page, block, block.code, printed)
        elif block.language == "python" and (named := re.match(r"# file: (\S+)", block.code)):
            Path(named[1]).parent.mkdir(parents=True, exist_ok=True)
            Path(named[1]).write_text(block.code, "utf-8")
        elif block.language == "python":
            code = compile("\n" * block.line + block.code, page, "exec")  # with the page's lines
            with contextlib.redirect_stdout(io.StringIO()) as output:
                exec(code, vars(module))
            # Two fences and a blank line lie between this block and the next.
            printed, end = output.getvalue(), block.line + block.code.count("\n") + 3


if __name__ == "__main__":
    sys.dont_write_bytecode = True  # a page may rewrite a file within one tick of the clock
    run_page(Path(sys.argv.pop()))
