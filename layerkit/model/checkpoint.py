"""Checkpoints: the state of a link, of an optimizer or of both, in one safetensors file."""

import json
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ..core import randomness
from ..core.arrays import Array
from ..errors import CheckpointError
from . import shards, state, tensor_file, user_metadata
from .keys import LoadResult
from .link import Link
from .members import is_link
from .ties import possible_ties

FORMAT_VERSION = 1

# The keys of the header's metadata. Release 0.1.0 passes over those that it does not know.
_VERSION = "layerkit_format_version"
_OPTIMIZER = "layerkit_optimizer"
_METADATA = "layerkit_metadata"
_RNG = "layerkit_rng"
#: No name in a link starts with a dot, so these keys never meet a link's.
_MOMENTS = ".optimizer."


def save(
    obj: Any,
    path: str | os.PathLike[str],
    optimizer: Any = None,
    *,
    metadata: Mapping[str, Any] | None = None,
    rng: bool = False,
) -> None:
    """Write the state of a link or an optimizer to a safetensors file.

    The file is replaced in one step: a full disk or a kill leaves the old one whole. It keeps
    its permissions, and a symbolic link stays one.

    Args:
        obj: A link or an optimizer.
        path: The file to write.
        optimizer: An optimizer to save in the same file as the link.
        metadata: Values that JSON can hold, such as ``{"step": 100}``. They come back as
            ``load(...).metadata``, with lists for tuples and arrays.
        rng: Whether to save the position of layerkit's random stream too.
    """
    link, optimizer = _parts("save", obj, optimizer)
    _check_rng_flag(rng)
    arrays = {} if link is None else _state_of(link)
    header = {_VERSION: str(FORMAT_VERSION)}
    if optimizer is not None:
        moments, settings = _flatten(optimizer._state_to_save())
        arrays |= moments
        header[_OPTIMIZER] = settings
    if metadata is not None:
        header[_METADATA] = user_metadata.encode(metadata)
    if rng:
        header[_RNG] = json.dumps(randomness.get_state())
    tensor_file.write(Path(path), arrays, header)


def load(
    obj: Any,
    path: str | os.PathLike[str],
    strict: bool = True,
    optimizer: Any = None,
    *,
    rng: bool = False,
) -> LoadResult:
    """Load a safetensors file, layerkit's or PyTorch's, in place. A refused load changes nothing.

    Args:
        obj: A link or an optimizer. Either can be loaded alone from a file that holds both.
        path: The file to read, or a sharded checkpoint's ``model.safetensors.index.json``.
        strict: Whether a missing or an unexpected key of the link is an error. If not, a file
            that has no key in common with the link gives a LoadWarning.
        optimizer: An optimizer to load together with the link.
        rng: Whether to restore layerkit's random stream, from a file saved with ``rng=True``.

    Returns:
        The link's missing and unexpected keys, and the file's ``metadata``.

    Raises:
        CheckpointError: The file is damaged, of another kind or of a newer format.
        StateError: Its contents do not fit.
    """
    link, optimizer = _parts("load", obj, optimizer)
    if hasattr(strict, "param_groups"):
        raise TypeError("Pass the optimizer by name: lk.load(link, path, optimizer=optimizer).")
    _check_rng_flag(rng)
    path = Path(path)

    def is_wanted(key: str) -> bool:
        return (optimizer if key.startswith(_MOMENTS) else link) is not None

    read = shards.read if shards.is_index(path) else tensor_file.read
    arrays, header = read(path, _check_version, is_wanted)
    moments = {key: arrays.pop(key) for key in list(arrays) if key.startswith(_MOMENTS)}
    if _VERSION not in header:
        arrays |= possible_ties(header, arrays)
    if link is not None and _OPTIMIZER in header and not arrays:
        raise CheckpointError(f"{path} holds only an optimizer. Load it into one, not into a link.")
    metadata = _metadata_in(path, header)

    # All else is checked before the link's load, and put in place after it.
    commits = []
    if optimizer is not None:
        saved = _unflatten(path, moments, header)
        commits.append(optimizer._prepare_load(saved, copy_arrays=False))
    if rng:
        commits.append(_prepare_rng(path, header))
    result = LoadResult([], []) if link is None else link.load_state_dict(arrays, strict)
    for commit in commits:
        commit()
    if isinstance(result, LoadResult):  # an override of load_state_dict may return anything
        result.metadata = metadata
    return result


def _parts(verb: str, obj: Any, optimizer: Any) -> tuple[Any, Any]:
    """Return the link and the optimizer, either of which may be None."""
    if _is_optimizer(obj) and optimizer is None:
        return None, obj
    if is_link(obj) and (optimizer is None or _is_optimizer(optimizer)):
        return obj, optimizer
    raise TypeError(
        f"Call lk.{verb}(link, path), lk.{verb}(optimizer, path) or lk.{verb}(link, path, "
        f"optimizer=optimizer); here it got a {type(optimizer if is_link(obj) else obj).__name__}."
    )


def _state_of(link: Link) -> dict[str, Array]:
    """Return the state without copying it, unless ``state_dict`` is overridden."""
    is_inherited = getattr(link.state_dict, "__func__", None) is Link.state_dict
    return dict(state.collect(link, copy=False) if is_inherited else link.state_dict())


def _is_optimizer(value: object) -> bool:
    return hasattr(value, "_prepare_load")


def _check_rng_flag(rng: object) -> None:
    if rng not in (True, False):
        raise TypeError(
            f"rng is True or False, not a {type(rng).__name__}. For a generator of your own, "
            "save its bit_generator.state in metadata."
        )


@contextmanager
def _reading(path: Path, part: str) -> Iterator[None]:
    """Report a failure to parse one part of the header as damage."""
    try:
        yield
    except (
        ValueError,
        KeyError,
        TypeError,
        AttributeError,
        OverflowError,
        RecursionError,
    ) as error:
        raise CheckpointError(f"{path} is damaged: its {part} cannot be read.") from error


def _metadata_in(path: Path, header: dict[str, Any]) -> dict[str, Any]:
    if _VERSION not in header:  # another program's file
        return header
    with _reading(path, "metadata"):
        return user_metadata.decode(header.get(_METADATA, "{}"))


def _prepare_rng(path: Path, header: dict[str, str]) -> Callable[[], None]:
    if _RNG not in header:
        raise CheckpointError(
            f"{path} holds no random stream. Save it with rng=True, or load it without."
        )
    with _reading(path, "random stream"):
        return randomness.prepare_set_state(json.loads(header[_RNG]))


def _check_version(path: Path, header: dict[str, str]) -> None:
    version = header.get(_VERSION, str(FORMAT_VERSION))  # other programs' files have none
    if version != str(FORMAT_VERSION):
        raise CheckpointError(
            f"{path} has the format version {version!r:.40}, and this layerkit reads version "
            f"{FORMAT_VERSION}. A newer release wrote it: upgrade layerkit."
        )


def _flatten(saved: dict[str, Any]) -> tuple[dict[str, Array], str]:
    """Split an optimizer's state into its arrays and, as JSON, all the rest."""
    steps = {number: entry["step"] for number, entry in saved["state"].items()}
    moments = {
        f"{_MOMENTS}{number}.{name}": array
        for number, entry in saved["state"].items()
        for name, array in entry.items()
        if name != "step"
    }
    rest = {"param_groups": saved["param_groups"], "steps": steps}
    return moments, json.dumps(rest, default=_plain)


def _plain(value: Any) -> Any:
    if not hasattr(value, "tolist"):  # as NumPy's numbers have
        raise TypeError(
            f"A parameter group holds a {type(value).__name__}, which cannot be saved. "
            "Keep only numbers, text and lists of them there."
        )
    return value.tolist()


def _unflatten(path: Path, moments: dict[str, Array], header: dict[str, str]) -> dict[str, Any]:
    if _OPTIMIZER not in header:
        raise CheckpointError(
            f"{path} holds no optimizer. Save one with lk.save(link, path, optimizer=optimizer)."
        )
    with _reading(path, "optimizer"):
        rest = json.loads(header[_OPTIMIZER])
        state = {int(number): {"step": step} for number, step in rest["steps"].items()}
        for key, array in moments.items():
            number, name = key.removeprefix(_MOMENTS).split(".")
            state[int(number)][name] = array
        return {"state": state, "param_groups": rest["param_groups"]}
