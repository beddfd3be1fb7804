import shlex
import types

import pytest
from hypothesis import given
from hypothesis import strategies as st

from layerkit.core import terminal
from layerkit.core.terminal import command_line, printable


def test_only_what_a_terminal_would_obey_is_spelled_out():
    assert printable("é ±\tx\r\ny") == "é ±\tx\ny"
    assert printable("\x1b[2J\x9b\r\u202e") == r"\x1b[2J\x9b\r\u202e"


@pytest.mark.parametrize("word", ["é d/my layer.py:A", "a&b.py", "it's.py", "a(1).py", "a,b=c.py"])
def test_a_word_is_in_double_quotes_which_cmd_knows_too(word):
    assert command_line(["layerkit", "check", word, "-k"]) == f'layerkit check "{word}" -k'


@pytest.mark.slow
@given(st.lists(st.text()))
def test_sh_reads_back_the_same_words(words):
    assert shlex.split(command_line(words)) == words


def test_a_windows_path_gets_slashes(monkeypatch):
    monkeypatch.setattr(terminal, "os", types.SimpleNamespace(name="nt"))
    assert command_line([r"C:\my layers\a.py:A"]) == '"C:/my layers/a.py:A"'
