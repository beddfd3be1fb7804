"""The five-minute path, in a new environment, from each way of installing layerkit."""

import json
import re
import shlex
import sys
import venv

import pytest

from tests.environments import activated, copy_checkout, run

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    checkout = copy_checkout(tmp_path_factory.mktemp("checkout"))
    git = ("git", "-c", "user.name=test", "-c", "user.email=test@example.org")
    for command in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Add everything"]):
        run(*git, *command, cwd=checkout)
    dist = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "build", "--outdir", dist, checkout)
    (wheel,), (sdist,) = dist.glob("*.whl"), dist.glob("*.tar.gz")
    return {"wheel": wheel.as_uri(), "sdist": sdist.as_uri(), "git": f"git+{checkout.as_uri()}"}


@pytest.fixture(scope="module")
def scripts(tmp_path_factory):
    """One new environment for all the sources, so that NumPy is installed once."""
    folder = tmp_path_factory.mktemp("venv")
    venv.create(folder, with_pip=True, symlinks=True)
    return folder / "bin"


@pytest.fixture
def shell(scripts, tmp_path):
    def shell(command, status=0):
        env = activated(scripts) | {"PYTHONPATH": ""}
        return run("sh", "-c", command, cwd=tmp_path, env=env, status=status).stdout

    yield shell
    shell("pip uninstall --yes layerkit layerkit-soft-gate")


@pytest.mark.parametrize("source", ["wheel", "sdist", "git"])
def test_the_five_minute_path(sources, shell, tmp_path, source):
    shell(f"pip install {shlex.quote(sources[source])}")
    commands = re.findall(r"(?m)^  (\S.*)", shell("layerkit new soft-gate"))
    assert commands == [
        "layerkit check ./layerkit-soft-gate",
        "pip install -e ./layerkit-soft-gate",
        "layerkit derive ./layerkit-soft-gate/layerkit_soft_gate/function.py --write --force",
    ]
    for command in commands[:2]:
        shell(command)
    shell("python -c 'import layerkit; layerkit.links.SoftGate(3, 2)'")
    project = tmp_path / "layerkit-soft-gate"
    assert (project / ".gitignore").exists()
    for path in ("README.md", ".github/workflows/ci.yml"):
        assert sources[source] in (project / path).read_text("utf-8")
    plugins = json.loads(shell("layerkit plugins --json"))["plugins"]
    assert {plugin["state"] for plugin in plugins} == {"loaded"}
    assert {"linear", "torch", "soft_gate"} <= {plugin["name"] for plugin in plugins}
    if source != "wheel":  # all three install the same files, so once is enough for the rest
        return

    everything = shell("layerkit check -k gradients")  # their whole contract has its own tests
    assert "SoftGate" in everything
    assert "Linear" in everything

    # The folder's code is what is checked, although a copy that is right is installed.
    shell("pip install --force-reinstall --no-deps ./layerkit-soft-gate")
    maths = project / "layerkit_soft_gate" / "function.py"
    maths.write_text(maths.read_text("utf-8").replace("gx = gy", "gx = -gy"), "utf-8")
    assert re.search(r"\bx +wrong", shell("layerkit check ./layerkit-soft-gate", status=1))
    shell("layerkit check SoftGate")

    shell(commands[2])  # the derived backward replaces the wrong one
    shell("layerkit check ./layerkit-soft-gate")
