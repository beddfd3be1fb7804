"""What a user saves beside the state, such as a step count, as JSON text."""

import json
from collections.abc import Mapping
from typing import Any

#: In characters. safetensors limits its whole header to 100 MB, and escapes this text once more.
_LIMIT = 40_000_000


def encode(metadata: Mapping[str, Any]) -> str:
    """Return ``metadata`` as JSON, or say what in it cannot be saved."""
    if not isinstance(metadata, Mapping):
        raise TypeError(
            f'metadata is a dict such as {{"step": 9}}, not a {type(metadata).__name__}.'
        )
    try:
        text = json.dumps(_plain(metadata))
    except RecursionError:
        raise ValueError("metadata contains itself, or is nested too deeply to save.") from None
    if len(text) > _LIMIT:
        raise ValueError("metadata is over 40 MB as text. Keep large arrays in a link's buffers.")
    return text


def decode(text: str) -> dict[str, Any]:
    """Return the metadata that :func:`encode` was given."""
    metadata = json.loads(text)
    if not isinstance(metadata, dict):
        raise TypeError("It is no dict.")
    return metadata


def _plain(value: Any) -> Any:
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, Mapping):
        for key in value:
            if not isinstance(key, str):  # JSON would silently turn it into text
                raise TypeError(f"metadata has the key {key!r:.40}. Use text for its keys.")
        return {key: _plain(item) for key, item in value.items()}
    if hasattr(value, "tolist"):  # as NumPy's numbers and arrays have
        return _plain(value.tolist())
    raise TypeError(
        f"metadata holds a {type(value).__name__}, which cannot be saved. Keep only numbers "
        "(such as loss.item()), text, and lists and dicts of them there."
    )
