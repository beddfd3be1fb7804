"""Safetensors files: writing one atomically, reading one, and saying why one cannot be read."""

import json
import os
import re
import stat
from collections.abc import Callable, Mapping
from io import BufferedReader
from pathlib import Path
from typing import Any

import numpy as np

from ..core.arrays import Array
from ..core.devices import to_device
from ..errors import CheckpointError
from .atomic import replacing

#: The format's own limit on the size of its header, in bytes.
_HEADER_LIMIT = 100_000_000
#: NumPy's name for each of the format's dtypes that it has.
_DTYPES = {
    "BOOL": np.dtype(bool),
    **{f"F{bits}": np.dtype(f"<f{bits // 8}") for bits in (16, 32, 64)},
    **{f"I{bits}": np.dtype(f"<i{bits // 8}") for bits in (8, 16, 32, 64)},
    **{f"U{bits}": np.dtype(f"<u{bits // 8}") for bits in (8, 16, 32, 64)},
}
_CONVERT = "In PyTorch, write it with safetensors.torch.save_file(model.state_dict(), path)."
#: How other files that hold weights begin.
_OTHER_FORMATS = {
    b"PK\x03\x04": f"a zip archive, as .pt and .npz files are; a .pt holds a pickle. {_CONVERT}",
    b"\x80": f"a pickle, as older .pt files are, and loading one can run any code. {_CONVERT}",
    b"version ": "a Git LFS pointer. Fetch the real file with `git lfs pull`.",
}


def write(path: Path, arrays: Mapping[str, Any], metadata: dict[str, str]) -> None:
    """Write a temporary file beside ``path``, and rename it once it is whole."""
    if path.exists():
        require_file(path)
    tensors = {key: _storable(key, array) for key, array in arrays.items()}
    try:
        with replacing(path) as temporary:
            _save_file(tensors, temporary, metadata)
    except OSError as error:
        if error.errno is not None:
            raise OSError(error.errno, error.strerror, str(path)) from None
        raise


def _save_file(tensors: dict[str, Array], path: Path, metadata: dict[str, str]) -> None:
    """Call safetensors, and raise a failure to write, such as a full disk, as an OSError."""
    import safetensors.numpy

    try:
        safetensors.numpy.save_file(tensors, path, metadata)
    except safetensors.SafetensorError as error:
        # It gives the number only as text, in one of two forms, depending on its version.
        if found := re.search(r"(?:os error|code:) (\d+)", str(error)):
            number = int(found[1])
            raise OSError(number, os.strerror(number)) from None
        raise CheckpointError(f"The checkpoint cannot be written: {error!s:.200}.") from None


def _storable(key: str, value: Any) -> Array:
    array = to_device(value, "cpu")
    dtype = array.dtype.newbyteorder("<")
    if dtype not in _DTYPES.values():
        raise CheckpointError(f"{key!r} has dtype {array.dtype}, which safetensors cannot hold.")
    # safetensors takes any memory for C order. ascontiguousarray would make 0-d into 1-d.
    return np.asarray(array, dtype, order="C")


def read(
    path: Path,
    check_metadata: Callable[[Path, dict[str, str]], None],
    is_wanted: Callable[[str], bool],
) -> tuple[dict[str, Array], dict[str, str]]:
    """Return the wanted arrays and the metadata. The header is judged before any array is read."""
    require_file(path)
    with open(path, "rb") as file:
        size = os.fstat(file.fileno()).st_size
        tensors, metadata, claimed = _read_header(path, file, size)
        check_metadata(path, metadata)
        if claimed > size:
            raise _truncated(path, claimed, size)
        _validate(path)
        body = file.tell()
        arrays = {}
        for key in sorted(filter(is_wanted, tensors)):
            file.seek(body + tensors[key]["data_offsets"][0])
            arrays[key] = _read_array(path, file, key, tensors[key])
    return arrays, metadata


def _validate(path: Path) -> None:
    """Have safetensors check the header's shapes, dtypes and offsets against each other."""
    import safetensors

    try:
        try:
            safetensors.safe_open(path, "numpy")
        except OSError:  # a file system that cannot map files into memory
            safetensors.deserialize(path.read_bytes())  # type: ignore[no-untyped-call]
    except safetensors.SafetensorError as error:
        raise CheckpointError(f"{path} is damaged: {error!s:.200}.") from None


def require_file(path: Path) -> None:
    """Raise unless ``path`` is a regular file."""
    if not stat.S_ISREG(path.stat().st_mode):
        what = "a folder (directory)" if path.is_dir() else "a device or a pipe"
        raise CheckpointError(f"{path} is {what}. Name a file, such as model.safetensors.")


def _read_header(
    path: Path, file: BufferedReader, size: int
) -> tuple[dict[str, Any], dict[str, str], int]:
    """Return each tensor's entry, the metadata, and the size that is claimed for the whole file."""
    start = file.read(9)  # the header's length, and the brace that opens its JSON
    if len(start) < 9:
        raise CheckpointError(f"{path} is {'truncated' if start else 'empty'}: {size} bytes.")
    length = int.from_bytes(start[:8], "little")
    if start[8:] != b"{":
        known = (what for magic, what in _OTHER_FORMATS.items() if start.startswith(magic))
        what = next(known, "damaged or of another format: its header is missing.")
        raise CheckpointError(f"{path} is not a safetensors file. It is {what}")
    if 8 + length > size:
        raise _truncated(path, 8 + length, size)
    if length > _HEADER_LIMIT:
        raise CheckpointError(f"{path} has a header of {length:,} bytes; the limit is 100 MB.")
    file.seek(8)
    try:
        header = json.loads(file.read(length))
        metadata = dict(header.pop("__metadata__", None) or {})
        ends = (int(tensor["data_offsets"][1]) for tensor in header.values())
        return header, metadata, 8 + length + max(ends, default=0)
    except (ValueError, LookupError, TypeError, ArithmeticError, RecursionError):
        raise CheckpointError(f"{path} is damaged: its header cannot be read.") from None


def _truncated(path: Path, claimed: int, size: int) -> CheckpointError:
    return CheckpointError(
        f"{path} is truncated or damaged: its header claims {claimed:,} bytes, but the file "
        f"holds {size:,}. Copy or download it again."
    )


def _read_array(path: Path, file: BufferedReader, key: str, tensor: Mapping[str, Any]) -> Array:
    """Read straight into a new array: safetensors' loaders for NumPy know no bfloat16."""
    is_bfloat16 = tensor["dtype"] == "BF16"
    dtype = _DTYPES.get("U16" if is_bfloat16 else tensor["dtype"])
    if dtype is None:
        raise CheckpointError(
            f"In {path}, {key!r} has the dtype {tensor['dtype']}, which layerkit cannot read. "
            "Convert it to float32 before saving."
        )
    try:
        array: Array = np.empty(tensor["shape"], dtype)
    except ValueError as error:
        raise CheckpointError(f"{path} is damaged: {key!r} has an impossible shape.") from error
    if file.readinto(array.reshape(-1).data) != array.nbytes:
        raise CheckpointError(f"{path} was truncated while it was being read. Load it again.")
    if is_bfloat16:  # the upper half of a float32
        array = array.astype(np.uint32)
        array <<= 16
        return array.view(np.float32)
    return array
