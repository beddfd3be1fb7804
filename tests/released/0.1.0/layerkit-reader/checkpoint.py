"""Checkpoints: the state of a link, of an optimizer or of both, in one safetensors file."""

import json
import os
from pathlib import Path
from typing import Any

from ..core.arrays import Array
from ..errors import CheckpointError
from . import tensor_file
from .members import is_link
from .state import LoadResult

FORMAT_VERSION = 1

_VERSION = "layerkit_format_version"
_OPTIMIZER = "layerkit_optimizer"
#: No name in a link starts with a dot, so these keys never meet a link's.
_MOMENTS = ".optimizer."


def save(obj: Any, path: str | os.PathLike[str], optimizer: Any = None) -> None:
    """Write the state of a link or an optimizer to a safetensors file.

    The file is replaced in one step: a full disk or a kill leaves the old one whole.

    Args:
        obj: A link or an optimizer.
        path: The file to write.
        optimizer: An optimizer to save in the same file as the link.
    """
    link, optimizer = _parts("save", obj, optimizer)
    arrays = {} if link is None else dict(link.state_dict())
    metadata = {_VERSION: str(FORMAT_VERSION)}
    if optimizer is not None:
        moments, metadata[_OPTIMIZER] = _flatten(optimizer.state_dict())
        arrays |= moments
    tensor_file.write(Path(path), arrays, metadata)


def load(
    obj: Any, path: str | os.PathLike[str], strict: bool = True, optimizer: Any = None
) -> LoadResult:
    """Load a safetensors file, layerkit's or PyTorch's, in place. A refused load changes nothing.

    Args:
        obj: A link or an optimizer. Either can be loaded alone from a file that holds both.
        path: The file to read.
        strict: Whether a missing or an unexpected key of the link is an error.
        optimizer: An optimizer to load together with the link.

    Returns:
        The link's missing and unexpected keys.

    Raises:
        CheckpointError: The file is damaged, of another kind or of a newer format.
        StateError: Its contents do not fit.
    """
    link, optimizer = _parts("load", obj, optimizer)
    if hasattr(strict, "param_groups"):
        raise TypeError("Pass the optimizer by name: lk.load(link, path, optimizer=optimizer).")
    path = Path(path)
    arrays, metadata = tensor_file.read(path, _check_version)
    moments = {key: arrays.pop(key) for key in list(arrays) if key.startswith(_MOMENTS)}
    if _VERSION not in metadata:
        # safetensors.torch.save_model stores a tied weight once, and notes its other names.
        arrays = {name: arrays[kept] for name, kept in metadata.items() if kept in arrays} | arrays
    if link is not None and _OPTIMIZER in metadata and not arrays:
        raise CheckpointError(f"{path} holds only an optimizer. Load it into one, not into a link.")

    commit = None
    if optimizer is not None:
        commit = optimizer._prepare_load(_unflatten(path, moments, metadata))
    result = LoadResult([], []) if link is None else link.load_state_dict(arrays, strict)
    if commit:
        commit()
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


def _is_optimizer(value: object) -> bool:
    return hasattr(value, "_prepare_load")


def _check_version(path: Path, metadata: dict[str, str]) -> None:
    version = metadata.get(_VERSION, str(FORMAT_VERSION))  # other programs' files have none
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


def _unflatten(path: Path, moments: dict[str, Array], metadata: dict[str, str]) -> dict[str, Any]:
    if _OPTIMIZER not in metadata:
        raise CheckpointError(
            f"{path} holds no optimizer. Save one with lk.save(link, path, optimizer=optimizer)."
        )
    try:
        rest = json.loads(metadata[_OPTIMIZER])
        state = {int(number): {"step": step} for number, step in rest["steps"].items()}
        for key, array in moments.items():
            number, name = key.removeprefix(_MOMENTS).split(".")
            state[int(number)][name] = array
        return {"state": state, "param_groups": rest["param_groups"]}
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise CheckpointError(f"{path} is damaged: its optimizer cannot be read.") from error
