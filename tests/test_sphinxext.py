import html
import re
import sys

import pytest

from layerkit.scaffold import add_layer, new_project
from tests.environments import run
from tests.registry.installed import Site, offering

pytestmark = pytest.mark.slow

DOCUMENTED = '''
class Documented(lk.Link):
    """Computes ``y = 2x`` <b>.

    Args:
        size: The number of features.
    """

    def __init__(self, size=3): ...

@lk.hookimpl
def layerkit_register(registry):
    registry.add(Documented)
    registry.add(link("Bare"))
'''


def build(tmp_path, page, status=0):
    site = Site(tmp_path / "site")
    site.install("mine", DOCUMENTED)
    site.install("other", offering("Other"))
    site.install("broken", "1 / 0")
    (tmp_path / "conf.py").write_text('extensions = ["layerkit.sphinxext"]')
    (tmp_path / "index.rst").write_text(f"Title\n=====\n\n{page}\n")
    command = (sys.executable, "-m", "sphinx", "-W", "-n", ".", "out")
    return run(*command, cwd=tmp_path, env=site._variables({}), status=status)


def test_the_reference_is_written_from_the_registry(tmp_path):
    build(tmp_path, "See :py:class:`L.Documented`.\n\n.. layerkit-layers:: mine, other")
    page = (tmp_path / "out" / "index.html").read_text("utf-8")
    for part in ('href="#L.Documented"', 'id="L.Bare"', "<h2>other", "&lt;b&gt;", "Parameters"):
        assert part in page
    assert "L.Linear" not in page


def test_a_plugin_that_is_unknown_or_broken_fails_the_build(tmp_path):
    page = ".. layerkit-layers:: mien\n\n.. layerkit-layers:: broken"
    errors = build(tmp_path, page, status=1).stderr
    assert "Did you mean mine?" in errors
    assert "ZeroDivisionError" in errors


def test_an_incremental_build_follows_the_layers(tmp_path):
    project = new_project("first", tmp_path, "activation").target
    init = project / "layerkit_first" / "__init__.py"
    with_one_layer = init.read_text("utf-8")

    def rebuilt(*options):
        command = (sys.executable, "-m", "sphinx", "-W", "-b", "text", *options, "docs", "out")
        log = run(*command, cwd=project).stdout
        return log, (project / "out" / "index.txt").read_text("utf-8")

    for number in range(6):  # Sphinx reads in parallel only if there are several pages
        (project / "docs" / f"page{number}.rst").write_text(":orphan:\n\nText.\n")
    rebuilt("-j", "2")
    add_layer("second", project, "loss")
    assert "F.second(" in rebuilt()[1]
    assert "0 added, 0 changed" in rebuilt()[0]
    init.write_text(with_one_layer + 'FirstFunction.__doc__ = "Edited elsewhere."\n')
    _, page = rebuilt()
    assert "Edited elsewhere." in page
    assert "F.second(" not in page


#: Each is shown exactly as it is written.
PROSE = [
    "|x|",
    "|x| + |y - z| / ||w||, |x|^2 and |v|_2 or |u|_",
    "Takes *args and **kwargs, as f(*args, **kwargs) does.",
    "From (*, n) to (*, m).",
    "x_ and lambda_, then y__ and [1]_ and [#]_ and `two words`_.",
    "a ** b, a **b, a**b, x *y and 2 * 3",
    "An `unclosed backtick",
    "An ``unclosed literal",
    r"\alpha + \sum_i x_i",
]
#: Reads as these words, though its layout is not that of reStructuredText.
LAYOUT = {
    "Computes\nthis:\n    y = |x|\nand no more.": "Computes this: y = |x| and no more.",
    "- one\n- two\nand three.": "one two and three.",
    "Ends in a colon::": "Ends in a colon:",
    "Above.\n\n-----\n\nBetween.\n\n-----\nBelow.": "Above. ----- Between. ----- Below.",
    "Text.\n\nArgs:\n    lambda_: The |rate|.\n    *rest: More.": "lambda_ -- The |rate|. *rest",
    "Text.\n\nParameters\n----------\nsize : int\n    How many.": "size (int) -- How many.",
}
#: Gives this HTML.
MARKUP = {
    "*args, *one* and **two**": "*args, <em>one</em> and <strong>two</strong>",
    "`open and ``|x|_ *y``": '`open and <code class="docutils literal notranslate"><span',
    r"`open and :math:`|\alpha|_1`": r"\(|\alpha|_1\)",
    "|x|^2, *one*, |y|": "|x|^2, <em>one</em>, |y|",
    "Text.\n\n.. math:: |x|_ * y": r"\[|x|_ * y\]",
    "Text::\n\n    |x| *y": '<span class="o">|</span><span class="n">x</span>',
    ":py:func:`F.layer0`": 'href="#F.layer0"',
    "`A paper <https://example.org/a_>`_": 'href="https://example.org/a_">A paper',
    "`A paper <https://example.org/b>`_": 'href="https://example.org/b">A paper',
    "See here_.\n\n.. _here: https://example.org/c": 'href="https://example.org/c">here',
    "See there__.\n\n__ https://example.org/d": 'href="https://example.org/d">there',
    "See page_.": 'href="https://example.org/page">page',
    "See [2]_.\n\n.. [2] A book.": 'class="footnote-reference',
    "Also [2]_.\n\n.. [2] A paper.": 'class="footnote-reference',
    "|own|\n\n.. |own| replace:: Mine": "<p>Mine</p>",
    "|project| |release|": "Kit 1.2",
    r"\*escaped\*": "<p>*escaped*</p>",
    "`default role`": r"\(default role\)",
}
CONF = """
extensions = ["layerkit.sphinxext"]
layerkit_plugins = {"mine": "plugin_mine"}
release, smartquotes, default_role = "1.2", False, "math"
rst_epilog = ".. |project| replace:: Kit"
"""


def build_docstrings(folder, docstrings, status=0):
    site = Site(folder / "site")
    source = f"""
        @lk.hookimpl
        def layerkit_register(registry):
            for number, doc in enumerate({docstrings!r}):
                registry.add(lambda x: x, f"layer{{number}}").__doc__ = doc
    """
    site.install("mine", source)
    (folder / "conf.py").write_text(CONF)
    page = ".. layerkit-layers:: mine\n\n.. _page: https://example.org/page\n"
    (folder / "index.rst").write_text(f"Title\n=====\n\n{page}")
    command = (sys.executable, "-m", "sphinx", "-W", ".", "out")
    return run(*command, cwd=folder, env=site._variables({}), status=status)


@pytest.fixture(scope="module")
def rendered(tmp_path_factory):
    """The HTML of each docstring, from one build under -W."""
    folder = tmp_path_factory.mktemp("docstrings")
    docstrings = [*PROSE, *LAYOUT, *MARKUP]
    build_docstrings(folder, docstrings)
    page = (folder / "out" / "index.html").read_text("utf-8")
    bodies = [part.partition("</dt>")[2] for part in page.split('<dl class="py function">')[1:]]
    return dict(zip(docstrings, bodies, strict=True))


def words_in(markup):
    return " ".join(html.unescape(re.sub("<[^>]*>", "", markup)).split())


@pytest.mark.parametrize("docstring", PROSE)
def test_maths_and_prose_are_shown_as_written(rendered, docstring):
    assert rendered[docstring].strip() == f"<dd><p>{docstring}</p>\n</dd></dl>"


@pytest.mark.parametrize("docstring", LAYOUT)
def test_a_free_layout_keeps_its_words(rendered, docstring):
    assert LAYOUT[docstring] in words_in(rendered[docstring])


@pytest.mark.parametrize("docstring", MARKUP)
def test_deliberate_markup_works(rendered, docstring):
    assert MARKUP[docstring] in rendered[docstring]


def test_a_misspelt_role_or_directive_fails_the_build_and_names_the_layer(tmp_path):
    errors = build_docstrings(tmp_path, [":maht:`x`", ".. noet:: Text."], status=1).stderr
    assert re.search('index.rst:4: .*mine:layer0: Unknown interpreted text role "maht"', errors)
    assert re.search('index.rst:4: .*mine:layer1: Unknown directive type "noet"', errors)
