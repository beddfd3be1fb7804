"""The label of a backward that has one planted mistake."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Mistake:
    """What a wrong backward does to one term of the gradient."""

    kind: Literal["missing", "flipped", "scaled"]
    #: Pieces of forward's source. A report is right if it points at a line that holds one of them.
    through: tuple[str, ...]
