"""The state of Links, Functions and Variables."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from ....core.arrays import Array
from ....core.devices import is_array
from ....core.function import Function
from ....core.variable import Variable
from ....model.link import Link
from ....model.parameter import Parameter
from ..slots import Slot, array_slot, same_objects
from ..snapshots import Found, Snapshot

#: What a Variable points at. A lazy parameter has no ``data`` yet.
_FIELDS = ("data", "grad", "_requires_grad", "_node", "_plan")
_ABSENT = object()


class NativeSnapshot(Snapshot):
    """All that a link holds is its state. Of a Function, only its own arrays are.

    Attributes:
        links: Every link that was found, by dotted name.
        variables: Every Variable that was found, by dotted name.
    """

    def __init__(self, roots: Mapping[str, Any]) -> None:
        self.links: dict[str, Link] = {}
        self.variables: dict[str, Variable] = {}
        super().__init__(roots)

    def visit(self, found: Found) -> None:
        """Add the slots of one value, and follow its members."""
        value, as_state = found.value, found._replace(is_state=True)
        if issubclass(type(value), Variable):
            self.variables[self.unique_name(found.name, self.variables)] = value
            self.slots.append(_fields_slot(value))
            if hasattr(value, "data"):
                self.slots.append(array_slot(value.data))
        elif issubclass(type(value), Link):
            self.links[self.unique_name(found.name, self.links)] = value
            self.follow(as_state, value.named_parameters())  # first, so that they keep their names
            self.visit_attributes(as_state)
        elif issubclass(type(value), Function):
            self.follow(as_state, [item for item in vars(value).items() if is_array(item[1])])
            self.visit_attributes(found._replace(is_state=False, depth=found.depth + 1))
        else:
            super().visit(found)

    @property
    def parameters(self) -> dict[str, Parameter]:
        """The Parameters that have values now."""
        variables = self.variables.items()
        return {name: v for name, v in variables if isinstance(v, Parameter) and v.initialized}

    def parameter_values(self) -> dict[str, Array]:
        """Return a copy of each."""
        return {name: parameter.data.copy() for name, parameter in self.parameters.items()}

    @contextmanager
    def isolated(self, seed: int) -> Iterator[None]:
        """Part the layer from the caller's graphs. The slots undo this."""
        for variable in self.variables.values():
            if variable._node is not None:  # such as a hidden state from earlier calls
                variable.requires_grad = False
        for parameter in self.parameters.values():
            parameter.data = parameter.data.copy("K")  # a graph may have saved the original
        yield


def _fields_slot(variable: Variable) -> Slot:
    def read() -> list[Any]:
        return [getattr(variable, name, _ABSENT) for name in _FIELDS]

    def write(values: list[Any]) -> None:
        for name, value in zip(_FIELDS, values, strict=True):
            if value is not _ABSENT:
                setattr(variable, name, value)
            elif hasattr(variable, name):
                delattr(variable, name)

    return Slot(read, write, same_objects)
