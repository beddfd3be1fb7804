"""Runs the code blocks of a Markdown page in the current folder: ``python pages.py PAGE``.

Python blocks share one namespace; one that starts with ``# file: name.py`` is written to that file
instead. In a console block the ``$`` lines share one shell, and each must exit 0, or with N where
it ends in ``# exits N``.
"""

import re
import subprocess
import sys
import textwrap
import types
from pathlib import Path
from typing import NamedTuple

#: The README's commands that run this very test suite. .ci/run runs those.
RECURSIVE = re.compile(r"\bpytest\b|\.ci/run")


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


def commands(page, block):
    found = re.findall(r"(?m)^\$ ((?:.*\\\n)*.*)", block.code)
    return [line for line in found if not (page.name == "README.md" and RECURSIVE.search(line))]


def run_console(page, block):
    script = ""
    for number, command in enumerate(commands(page, block), 1):
        status = expected[1] if (expected := re.search(r"# exits (\d+)\s*$", command)) else 0
        place = f"command {number} of the block at line {block.line}"
        script += f"{command}\nstatus=$?\n[ $status = {status} ] || "
        script += f'{{ echo "{place} exited $status, not {status}" >&2; exit 1; }}\n'
    if subprocess.run(["bash", "-c", script]).returncode:
        sys.exit(f"{page.name}:{block.line}: a command failed")


def run_page(page):
    sys.path[0] = str(Path.cwd())
    sys.modules["__main__"] = module = types.ModuleType("__main__")
    for block in blocks(page):
        if block.language == "console":
            sys.stdout.flush()
            run_console(page, block)
        elif block.language == "python":
            if named := re.match(r"# file: (\S+)", block.code):
                Path(named[1]).parent.mkdir(parents=True, exist_ok=True)
                Path(named[1]).write_text(block.code, "utf-8")
            else:  # padded, so that a traceback gives the page's own line numbers
                exec(compile("\n" * block.line + block.code, page, "exec"), vars(module))


if __name__ == "__main__":
    sys.dont_write_bytecode = True  # a page may rewrite a file within one tick of the clock
    run_page(Path(sys.argv.pop()))
