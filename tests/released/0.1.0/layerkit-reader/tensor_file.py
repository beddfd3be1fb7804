"""Safetensors files: writing one atomically, reading one, and saying why one cannot be read."""

import json
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from ..core.arrays import Array
from ..core.devices import to_device
from ..errors import CheckpointError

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
    import safetensors.numpy

    target = Path(os.path.realpath(path))  # a symbolic link stays one
    if target.exists():
        _require_file(target)
    tensors = {key: _storable(key, array) for key, array in arrays.items()}
    content = safetensors.numpy.save(tensors, metadata)
    # tempfile would make it private; open() gives the permissions that the umask allows.
    temporary = target.with_name(f".layerkit-{os.urandom(8).hex()}.tmp")
    try:
        with open(temporary, "xb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary, target)
    except OSError as error:
        if error.errno is not None:
            raise OSError(error.errno, error.strerror, str(path)) from None
        raise
    finally:
        if temporary.exists():
            temporary.unlink()


def _storable(key: str, value: Any) -> Array:
    array = to_device(value, "cpu")
    dtype = array.dtype.newbyteorder("<")
    if dtype not in _DTYPES.values():
        raise CheckpointError(f"{key!r} has dtype {array.dtype}, which safetensors cannot hold.")
    # safetensors takes any memory for C order. ascontiguousarray would make 0-d into 1-d.
    return np.asarray(array, dtype, order="C")


def read(
    path: Path, check_metadata: Callable[[Path, dict[str, str]], None]
) -> tuple[dict[str, Array], dict[str, str]]:
    """Return the arrays and the metadata. The header is judged before any array is read."""
    import safetensors

    size = path.stat().st_size
    _require_file(path)
    with open(path, "rb") as file:
        metadata, claimed = _read_header(path, file, size)
        check_metadata(path, metadata)
        if claimed > size:
            raise _truncated(path, claimed, size)
        file.seek(0)
        try:
            # The loaders for NumPy know no bfloat16, so take the bytes.
            tensors = safetensors.deserialize(file.read())  # type: ignore[no-untyped-call]
        except safetensors.SafetensorError as error:
            raise CheckpointError(f"{path} is damaged: {error!s:.200}.") from None
    return {key: _decode(path, key, tensor) for key, tensor in sorted(tensors)}, metadata


def _require_file(path: Path) -> None:
    if not path.is_file():
        what = "a folder (directory)" if path.is_dir() else "a device or a pipe"
        raise CheckpointError(f"{path} is {what}. Name a file, such as model.safetensors.")


def _read_header(path: Path, file: BinaryIO, size: int) -> tuple[dict[str, str], int]:
    """Return the metadata, and the size that the header claims for the whole file."""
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
        return metadata, 8 + length + max(ends, default=0)
    except (ValueError, LookupError, TypeError, ArithmeticError, RecursionError):
        raise CheckpointError(f"{path} is damaged: its header cannot be read.") from None


def _truncated(path: Path, claimed: int, size: int) -> CheckpointError:
    return CheckpointError(
        f"{path} is truncated or damaged: its header claims {claimed:,} bytes, but the file "
        f"holds {size:,}. Copy or download it again."
    )


def _decode(path: Path, key: str, tensor: Mapping[str, Any]) -> Array:
    if tensor["dtype"] == "BF16":  # the upper half of a float32
        flat = (np.frombuffer(tensor["data"], "<u2").astype(np.uint32) << 16).view(np.float32)
    elif tensor["dtype"] in _DTYPES:
        flat = np.frombuffer(tensor["data"], _DTYPES[tensor["dtype"]])
    else:
        raise CheckpointError(
            f"In {path}, {key!r} has the dtype {tensor['dtype']}, which layerkit cannot read. "
            "Convert it to float32 before saving."
        )
    try:
        return flat.reshape(tensor["shape"])
    except ValueError as error:
        raise CheckpointError(f"{path} is damaged: {key!r} has an impossible shape.") from error
