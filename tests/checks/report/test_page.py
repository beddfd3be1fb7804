import re
import shutil
import subprocess

import numpy as np
import pytest

import layerkit as lk
from layerkit.checks.report import page
from tests.checks import twins

HOSTILE = "<img src=x onerror=\"document.title='run'\"> & é"


@pytest.fixture(scope="module")
def report():
    broken = twins.cosine_sign(True, np.random.default_rng(0))
    type(broken.layer).__name__ = HOSTILE
    example = lk.Example(broken.layer, *broken.inputs, name=HOSTILE, waive={"dtype": HOSTILE})
    return lk.check_layer(example, raises=False)


def test_a_wrong_gradient_is_drawn(report):
    html = report._repr_html_()
    titles = re.findall('aria-label="(.*?)"', html)
    assert titles == ["backward", "measured", "difference", "error against step"]
    values = np.array(re.findall(r"<title>\[\d, \d\] (.*?)</title>", html), float).reshape(3, 12)
    np.testing.assert_allclose(values[1], -values[0], rtol=1e-4)
    np.testing.assert_allclose(values[2], 2 * values[0], rtol=1e-4)


def test_the_page_escapes_names_and_needs_no_other_file(report):
    html = page.document([report], HOSTILE, [HOSTILE])
    assert "&lt;img src=x" in html
    assert not re.search(r"<(img|script|link)|https?:|url\(", html)


def test_a_gradient_that_is_not_finite_is_drawn():
    layer = twins.function(lambda _, x: x, lambda _, x, gy: gy * x / x)
    html = lk.check_gradients(layer, np.array([1.0, 0.0]), raises=False)._repr_html_()
    assert "<title>[0, 1] nan</title>" in html
    assert not re.search(r'="[^"]*nan', html)


@pytest.mark.slow
def test_the_page_in_a_browser(report, tmp_path):
    browser = shutil.which("chromium") or shutil.which("google-chrome")
    if browser is None:
        pytest.skip("needs Chromium")
    measure = """<script>addEventListener("load", () => document.body.dataset.seen = [
        document.title,
        [...document.querySelectorAll("svg")].filter(s => s.getBBox().width > 100).length,
        document.documentElement.scrollWidth <= innerWidth,
        document.querySelector("h2").textContent.endsWith("& é"),
    ].join("|"))</script>"""
    file = tmp_path / "report.html"
    file.write_text(page.document([report], HOSTILE) + measure, "utf-8")
    options = ["--headless", "--no-sandbox", f"--user-data-dir={tmp_path / 'profile'}"]
    options += ["--disable-background-networking", "--window-size=600,900", "--dump-dom"]
    shown = subprocess.run([browser, *options, file.as_uri()], capture_output=True, timeout=120)
    assert b'data-seen="layerkit check|4|true|true"' in shown.stdout
