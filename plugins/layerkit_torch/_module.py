"""The names under which release 0.1.0 pickled a wrapped link, so that its files still load."""

from ._export._module import LinkModule, _Indexed

__all__ = ["LinkModule", "_Indexed"]
