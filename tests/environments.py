"""Running commands as a user would: in a shell, a throwaway environment or a copied checkout."""

import os
import shlex
import shutil
import site
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

ROOT = Path(__file__).parents[1]


def run(*command, cwd=None, env=None, status=0):
    """Run a program, and fail with all that it printed unless it exits with ``status``."""
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(("PYTEST_", "LAYERKIT_"))}
    result = subprocess.run(
        [str(word) for word in command],
        cwd=cwd,
        env=inherited | {name: str(value) for name, value in (env or {}).items()},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        timeout=1200,
    )
    assert result.returncode == status, f"{command}\n{result.stdout}\n{result.stderr}"
    return result


def layerkit(*arguments, **options):
    return run(sys.executable, "-m", "layerkit", *arguments, **options)


def activated(scripts=None):
    """Return the variables that put an environment's programs first; by default, this one's."""
    scripts = scripts or sysconfig.get_path("scripts")
    return {"PATH": f"{scripts}{os.pathsep}{os.environ['PATH']}"}


def overlay(folder):
    """Make an environment that sees this one's packages, but where pip installs into its own.

    Returns the folder of its programs.
    """
    venv.create(folder, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": str(folder)}))
    lines = [f"import site; site.addsitedir({path!r})\n" for path in site.getsitepackages()]
    (packages / "overlay.pth").write_text("".join(lines))
    scripts = folder / "bin"
    modules = {"layerkit": "layerkit", "pip": "pip", "pytest": "pytest", "sphinx-build": "sphinx"}
    for name, module in modules.items():
        python = shlex.quote(str(scripts / "python"))
        (scripts / name).write_text(f'#!/bin/sh\nexec {python} -P -m {module} "$@"\n')
        (scripts / name).chmod(0o755)
    return scripts


def copy_checkout(folder):
    """Copy the project's files, as a fresh clone has them."""
    made = shutil.ignore_patterns("__pycache__", "_build")
    for name in ("layerkit", "plugins", "templates", "docs", "tests"):
        shutil.copytree(ROOT / name, folder / name, ignore=made)
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    return folder


def files_in(folder):
    """Return what is under ``folder``: the bytes of each file, and None for each folder."""
    return {
        path.relative_to(folder).as_posix(): path.read_bytes() if path.is_file() else None
        for path in folder.rglob("*")
    }
