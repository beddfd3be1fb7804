"""The ways in which a layer's results can differ from its reference's, as data."""

from collections.abc import Mapping
from dataclasses import dataclass

from ..layer.outputs import Path
from ..layer.protocol import Leaf
from .allowance import Compared


@dataclass(frozen=True)
class OtherStructure:
    """The two return other containers. Each dict says, by path, whether there is an array."""

    got: Mapping[Path, bool]
    wanted: Mapping[Path, bool]


@dataclass(frozen=True)
class OtherShape:
    """An output has another shape."""

    where: Path
    got: tuple[int, ...]
    wanted: tuple[int, ...]


@dataclass(frozen=True)
class OtherValues:
    """An output, or a leaf's gradient, has other values."""

    where: Path | Leaf
    compared: Compared
    #: The float that the layer ran in.
    dtype: str
    #: The array's rms at the example.
    usual: float
    #: Whether it agrees in float64, so that its formula is right.
    is_rounding: bool = False


Difference = OtherStructure | OtherShape | OtherValues
