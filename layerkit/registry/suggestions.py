"""Suggesting the name that was meant."""


def did_you_mean(name: str, known: list[str]) -> str | None:
    """Return a question that offers the nearest of the ``known`` names, if any is near."""
    import difflib

    known = list(dict.fromkeys(known))
    near = [other for other in known if other.lower() == name.lower()]
    near = near or difflib.get_close_matches(name, known, 3)
    return f"Did you mean {' or '.join(near)}?" if near else None
