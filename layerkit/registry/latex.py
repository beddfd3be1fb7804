"""A formula in LaTeX as plain text."""

import re
import unicodedata

_SYMBOLS = {
    **{"sum": "Σ", "prod": "Π", "int": "∫", "partial": "∂", "nabla": "∇", "infty": "∞"},
    **{"cdot": "·", "times": "×", "odot": "⊙", "pm": "±", "top": "T", "in": "∈", "to": "→"},
    **{"le": "≤", "leq": "≤", "ge": "≥", "geq": "≥", "ne": "≠", "neq": "≠", "approx": "≈"},
    **{"lfloor": "⌊", "rfloor": "⌋", "lceil": "⌈", "rceil": "⌉", "mid": "|", "sim": "~"},
    **{"lvert": "|", "rvert": "|", "lVert": "‖", "rVert": "‖", "|": "‖", "ell": "l"},
    **dict.fromkeys(["dots", "ldots", "cdots"], "…"),
    **dict.fromkeys(["quad", "qquad", ",", ";", ":", " ", "\\"], " "),
    **dict.fromkeys(["left", "right", "big", "Big", "bigl", "bigr", "limits", "!"], ""),
}
_FONT = re.compile(r"text\w*|math\w+|operatorname|boldsymbol|bm")
#: A command or a script whose arguments hold no further braces.
_INNERMOST = re.compile(
    r"\\[dt]?frac *\{(?P<above>[^{}]*)\} *\{(?P<below>[^{}]*)\}"
    r"|(?:\\(?![dt]?frac)(?P<command>[A-Za-z]+)|(?P<script>[_^]))\{(?P<argument>[^{}]*)\}"
)


def plain_formula(latex: str) -> str:
    """Write a formula as one would in a comment. An unknown command keeps its name."""
    latex = re.sub(r"\\(begin|end)\{\w+\*?\}|&", "", latex)
    latex = latex.replace(r"\{", "⦃").replace(r"\}", "⦄")  # these two group nothing
    count = 1
    while count:
        latex, count = _INNERMOST.subn(_applied, latex)
    text = re.sub(r"\\([A-Za-z]+|.)", lambda found: _symbol(found[1]), latex)
    text = text.translate(str.maketrans("{}⦃⦄`", "(){}'"))
    return "\n".join(" ".join(line.split()) for line in text.splitlines() if line.strip())


def _applied(found: re.Match[str]) -> str:
    if found["above"] is not None:
        return f"{_grouped(found['above'])} / {_grouped(found['below'])}"
    if found["script"]:
        return found["script"] + _grouped(found["argument"])
    if _FONT.fullmatch(found["command"]):
        # After another command, a space keeps the two names apart.
        follows_command = re.search(r"\\[A-Za-z]+$", found.string[: found.start()])
        return f" {found['argument']}" if follows_command else found["argument"]
    return f"\\{found['command']}({found['argument']})"


def _grouped(term: str) -> str:
    return term if re.fullmatch(r"\\?[\w.]+", term) else f"({term})"


def _symbol(command: str) -> str:
    if command in _SYMBOLS:
        return _SYMBOLS[command]
    letter = command.removeprefix("var").upper().replace("LAMBDA", "LAMDA")  # Unicode's spelling
    case = "CAPITAL" if command[0].isupper() else "SMALL"
    try:
        return unicodedata.lookup(f"GREEK {case} LETTER {letter}")
    except KeyError:
        return command
