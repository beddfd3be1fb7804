"""Sharded checkpoints: Hugging Face's ``model.safetensors.index.json`` and the files it names."""

import codecs
import json
import os
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path, PureWindowsPath
from typing import Any

from ..core.arrays import Array
from ..errors import CheckpointError
from . import tensor_file
from .keys import listed

#: In bytes. The index of a model with 100,000 tensors has about a tenth of this.
_INDEX_LIMIT = 100_000_000


def is_index(path: Path) -> bool:
    """Say whether ``path`` is a JSON file, by its name or its content."""
    tensor_file.require_file(path)
    with open(path, "rb") as file:
        start = file.read(64)
    if b"\0\0\0\0" in start[:8]:  # the upper half of a safetensors header's length
        return False
    return path.suffix == ".json" or start.removeprefix(codecs.BOM_UTF8).lstrip()[:1] == b"{"


def read(
    path: Path,
    check_metadata: Callable[[Path, dict[str, str]], None],
    is_wanted: Callable[[str], bool],
) -> tuple[dict[str, Array], dict[str, Any]]:
    """Return the wanted arrays that the index lists, and the index's metadata."""
    weight_map, metadata = _read_index(path)
    keys_by_shard: dict[str, set[str]] = defaultdict(set)
    for key in filter(is_wanted, weight_map):
        keys_by_shard[weight_map[key]].add(key)
    _check_shards(path, list(keys_by_shard))

    arrays: dict[str, Array] = {}
    for name, keys in keys_by_shard.items():
        found, _ = tensor_file.read(path.parent / name, check_metadata, keys.__contains__)
        if lacking := sorted(keys - found.keys()):
            raise CheckpointError(
                f"{path.parent / name} lacks {listed(lacking)}, which {path.name} places there. "
                "Copy or download the index and its shards again, together."
            )
        arrays |= found
    return dict(sorted(arrays.items())), metadata


def _read_index(path: Path) -> tuple[dict[str, str], dict[str, Any]]:
    size = path.stat().st_size
    if size > _INDEX_LIMIT:
        raise CheckpointError(f"{path} has {size:,} bytes; the limit for an index is 100 MB.")
    try:
        index = json.loads(path.read_bytes())  # from bytes, it finds the encoding and skips a BOM
    except (ValueError, RecursionError) as error:
        raise CheckpointError(
            f"{path} is not valid JSON: {error!s:.200}. Copy or download it again."
        ) from None
    weight_map = index.get("weight_map") if isinstance(index, dict) else None
    if not isinstance(weight_map, dict) or not weight_map:
        raise CheckpointError(
            f'{path} is JSON, but lists no tensors in a "weight_map". '
            "Name model.safetensors, or a sharded checkpoint's model.safetensors.index.json."
        )
    if nameless := [key for key, shard in weight_map.items() if not isinstance(shard, str)]:
        raise CheckpointError(f"{path} is damaged: it names no file for {listed(nameless)}.")
    metadata = index.get("metadata")
    return weight_map, metadata if isinstance(metadata, dict) else {}


def _check_shards(path: Path, names: list[str]) -> None:
    if outside := [name for name in names if _leaves_folder(name)]:
        raise CheckpointError(
            f"{path} names shards outside its folder: {listed(outside)}. "
            "Put them beside it, and name them without a path."
        )
    if missing := [name for name in names if not os.path.isfile(path.parent / name)]:
        raise CheckpointError(
            f"{path} lacks {len(missing)} of its {len(names)} shards: {listed(missing)}. "
            "Copy or download them into its folder."
        )


def _leaves_folder(name: str) -> bool:
    """Judge the name alone: in Hugging Face's cache, each shard is a symbolic link out of it."""
    parsed = PureWindowsPath(name)  # knows both kinds of slash, and drives
    return bool(parsed.anchor) or ".." in parsed.parts
