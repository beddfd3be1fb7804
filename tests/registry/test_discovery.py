import shutil
import sys

import pytest

import layerkit as lk
from layerkit.errors import AmbiguousLayerError, UnknownLayerError
from tests.environments import ROOT, run
from tests.registry.installed import Site, offering

HALF = offering("Half")
FAULTS = {
    "raises": (HALF + "raise RuntimeError('two\\nlines')", "RuntimeError: two lines", "DISABLE"),
    "exits": (HALF + "raise SystemExit(3)", "sys.exit(3)", "Remove that call"),
    "syntax": (HALF + "def (", "plugin_bad.py:", "Mend"),
    "dependency": (HALF + "import absent_package.part", "No module", "'absent_package'"),
    "raises in its hook": (HALF + "    1 / 0", "plugin_bad.py:11", "Mend"),
    "exits in its hook": (HALF + "    raise SystemExit", "sys.exit(None)", "Remove"),
    "adds twice": (offering("Half", "Half"), "added twice", "Mend"),
    "adds a number": (HALF + "    registry.add(3)", "plugin_bad.py:11", "Mend"),
    "misspelt hook": (
        HALF + "@lk.hookimpl\ndef layerkit_chekcs(): pass",
        "layerkit_chekcs is not a hook",
        "Did you mean layerkit_checks?",
    ),
    "unknown argument": (
        HALF + "@lk.hookimpl\ndef layerkit_adapt(layer, colour): pass",
        "colour",
        "only arguments",
    ),
    "unmarked hook": (HALF.replace("@lk.hookimpl", ""), "not marked", "@lk.hookimpl"),
    "no hook": ("", "implements no hook", "layerkit_register"),
    "yields": (
        "@lk.hookimpl\ndef layerkit_register(): yield link('Half')",
        "adds no layer",
        "registry.add",
    ),
    "other version": (HALF + "LAYERKIT_REQUIRES = '>=99'", "requires layerkit>=99", "matches"),
    "bare version": (HALF + "LAYERKIT_REQUIRES = '0.1'", "not a version specifier", ">="),
    "unprintable": (
        "class Odd(Exception):\n    __str__ = None\nraise Odd",
        "Odd: no message",
        "Mend",
    ),
}


@pytest.mark.parametrize(("source", "cause", "fix"), FAULTS.values(), ids=FAULTS)
def test_a_faulty_plugin_is_disabled_alone(site, source, cause, fix):
    site.install("a_good", offering("Before"))
    site.install("bad", source)
    site.install("z_good", offering("After"))
    registry = lk.Registry()

    assert [registry.get(name).__name__ for name in ("Before", "After")] == ["Before", "After"]
    bad = registry.plugin("bad")
    assert (bad.state, bad.entries) == ("failed", {})
    assert cause in bad.cause
    assert fix in bad.fix
    hooks = registry._hooks().layerkit_register.get_hookimpls()
    assert "bad" not in [hook.plugin_name for hook in hooks]
    with pytest.raises(UnknownLayerError, match="'bad' failed to load"):
        registry.get("Half")


def test_metadata_that_asks_for_another_version_stops_the_import(site):
    site.install("new", offering("New"), requires=["layerkit>=99"])
    fitting = ["layerkit>=0.1", "layerkit-other>=99", "layerkit>=99; extra == 'next'"]
    site.install("fits", offering("Fits"), requires=fitting)
    registry = lk.Registry()
    assert registry.plugin("fits").state == "loaded"
    assert "requires layerkit>=99" in registry.plugin("new").cause
    assert "plugin_new" not in sys.modules


@pytest.mark.parametrize(
    ("file", "content"),
    [("METADATA", b"\xff\xfe"), ("METADATA", b""), ("entry_points.txt", b"[layerkit]\nno sign")],
)
def test_unreadable_metadata_is_reported(site, file, content):
    (site.install("bad", HALF) / file).write_bytes(content)
    site.install("good", offering("Good"))
    registry = lk.Registry()
    assert registry.entry("Good").plugin == "good"
    (bad,) = [plugin for plugin in registry.plugins() if plugin.state == "failed"]
    assert "metadata cannot be read" in bad.cause
    assert "bad-1.0" in bad.origin


def test_a_bundled_name_keeps_its_meaning(site):
    site.install("aaa", offering("Linear"))
    registry = lk.Registry()
    assert registry.get("aaa:Linear").__module__ == "plugin_aaa"
    assert registry.get("Linear") is lk.links.Linear


@pytest.mark.parametrize("order", ["ab", "ba"])
def test_a_name_offered_twice_needs_its_plugin(tmp_path, monkeypatch, site, order):
    for name in order:
        own = Site(tmp_path / name)
        own.install(name, offering("Twin"))
        monkeypatch.syspath_prepend(own.folder)
    registry = lk.Registry()
    with pytest.raises(AmbiguousLayerError, match="a:Twin and b:Twin"):
        registry.get("Twin")
    assert [registry.get(f"{name}:Twin").__module__ for name in "ab"] == ["plugin_a", "plugin_b"]


def test_two_plugins_of_one_name_are_both_reported(site):
    site.install("same", offering("One"), distribution="one")
    site.install("same", offering("Two"), distribution="two")
    site.install("linear", offering("Three"), distribution="three")
    registry = lk.Registry()
    causes = {plugin.distribution: plugin.cause for plugin in registry.plugins()}
    assert "two (plugin_two)" in causes["one"]
    assert "one (plugin_one)" in causes["two"]
    assert "layerkit_linear" in causes["three"]
    assert registry.get("linear:Linear") is lk.links.Linear


def test_a_distribution_seen_twice_is_one_plugin(site, tmp_path, monkeypatch):
    site.install("once", offering("Once"))
    monkeypatch.syspath_prepend(shutil.copytree(site.folder, tmp_path / "again"))
    registry = lk.Registry()
    assert registry.entry("Once").plugin == "once"
    assert [plugin.name for plugin in registry.plugins()].count("once") == 1


@pytest.mark.parametrize(
    ("variable", "value"), [("LAYERKIT_DISABLE", "x, Soft-Gate"), ("LAYERKIT_PLUGINS", "kept")]
)
@pytest.mark.filterwarnings("ignore:LAYERKIT_DISABLE names 'x'")
def test_the_environment_blocks_a_plugin_before_its_import(site, monkeypatch, variable, value):
    site.install("soft_gate", offering("SoftGate"))
    site.install("kept", offering("Kept"))
    monkeypatch.setenv(variable, value)
    registry = lk.Registry()
    with pytest.raises(UnknownLayerError, match=f"'soft_gate' is blocked: {variable}"):
        registry.get("SoftGate")
    assert "plugin_soft_gate" not in sys.modules
    assert [registry.entry(name).plugin for name in ("Kept", "Linear")] == ["kept", "linear"]


def test_bundled_layers_and_help_import_no_other_plugin(site):
    site.install("aaa", offering("Other"))
    site.python("""
        import numpy as np
        assert not [name for name in sys.modules if name.startswith("layerkit_")]
        F.relu(L.Linear(2, 3)(np.ones((1, 2))))
        from layerkit.links import Linear
        from layerkit.cli import main
        for command in ([], ["new"], ["check"], ["list"], ["info"], ["plugins"]):
            main([*command, "--help"], standalone_mode=False)
        assert "plugin_aaa" not in sys.modules
        assert {"Other", "Linear"} <= set(dir(L))
    """)


@pytest.mark.parametrize("first", ["", "import plugin_a", "import plugin_b", "L.B"])
def test_plugins_may_use_each_others_layers_while_they_are_imported(site, first):
    site.install("a", "L.Linear, F.linear, L.C, dir(L)" + offering("A"))
    site.install("b", "from layerkit.links import A" + offering("B"))
    site.install("c", offering("C") + "    L.Linear, dir(F)")
    site.python(f"""
        {first}
        assert [L.A.__module__, L.B.__module__] == ["plugin_a", "plugin_b"]
    """)


def test_a_failed_plugin_leaves_nothing_that_it_gave_to_register(site):
    site.install("bad", "lk.register(link('Early'))\n1 / 0")
    site.python("assert 'Early' not in dir(L)")


def test_a_star_import_passes_over_an_ambiguous_name(site):
    site.install("a", offering("Twin", "Single"))
    site.install("b", offering("Twin"))
    site.python("from layerkit.links import *\nassert Single and Linear and 'Twin' not in dir()")


def test_first_use_from_several_threads(site):
    slow = "import time\ncalls = []\nL.Linear, dir(L), time.sleep(0.05)"
    for name in "AB":
        site.install(name.lower(), slow + offering(name) + "    calls.append(dir(L))")
    site.python("""
        import faulthandler, threading
        from concurrent.futures import ThreadPoolExecutor
        faulthandler.dump_traceback_later(120, exit=True)  # a deadlock fails, and does not hang
        sys.setswitchinterval(1e-5)
        barrier = threading.Barrier(8)

        def use(index):
            barrier.wait()
            if index < 2:
                __import__(["plugin_b", "plugin_a"][index])
            return L.B, L.A, L.Linear

        with ThreadPoolExecutor(8) as pool:
            assert len(set(pool.map(use, range(8)))) == 1
        assert [len(sys.modules[f"plugin_{name}"].calls) for name in "ab"] == [1, 1]
    """)


@pytest.mark.slow
@pytest.mark.parametrize("version", ["1.6", "1.7"])
def test_discovery_with_each_pluggy(tmp_path, version):
    run(sys.executable, "-m", "pip", "install", "--target", tmp_path, f"pluggy=={version}.*")
    env = {"PYTHONPATH": tmp_path}
    used = run(sys.executable, "-c", "import pluggy; print(pluggy.__version__)", env=env)
    assert used.stdout.startswith(version)
    run(sys.executable, "-m", "pytest", __file__, "-k", "faulty or one_name", cwd=ROOT, env=env)
