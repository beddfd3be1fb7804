"""The stand-in for a dict of settings."""

from collections.abc import Callable, Iterator
from typing import Any

from ..kinds import is_data
from ..nodes import Node
from ..operations import GETITEM, attribute, call_of, method
from ..trace import Trace
from ..tracer import chosen, node_of, value_of


class Options(dict[Any, Any]):
    """Asking for a key is recorded, since another call may find others. A write stays here.

    Args:
        trace: Where to record.
        node: The real dict.
        setting: Gives what traced code gets for the node of an item.
    """

    def __init__(self, trace: Trace, node: Node, setting: Callable[[Node], Any]) -> None:
        super().__init__(node.value)
        self._trace, self._node, self._setting = trace, node, setting
        self._unread = set(node.value)

    def _asked(self, name: str, *args: Any) -> Any:
        return self._setting(self._trace.add(method(name), (self._node, *node_of(args)), {}))

    def _is_written(self, key: Any) -> bool:
        return super().__contains__(value_of(key)) and value_of(key) not in self._node.value

    def __getitem__(self, key: Any) -> Any:
        key = chosen(key)
        if key in self._unread:
            self[key] = self._setting(self._trace.add(GETITEM, (self._node, value_of(key)), {}))
        return super().__getitem__(key)

    def __getattr__(self, name: str) -> Any:
        """A subclass of dict may give its items as attributes."""
        if name.startswith("_"):
            raise AttributeError(name)
        return self._setting(self._trace.add(attribute(name), (self._node,), {}))

    def __setitem__(self, key: Any, value: Any) -> None:
        self._unread.discard(key)
        super().__setitem__(key, value)

    def __missing__(self, key: Any) -> Any:
        self.__contains__(key)  # a branch, if the code catches the error
        return self._setting(self._trace.add(GETITEM, (self._node, key), {}))  # or a default

    def __contains__(self, key: object) -> bool:
        return self._is_written(key) or bool(self._asked("__contains__", key))

    def get(self, key: Any, default: Any = None) -> Any:
        item = self._node.value.get(value_of(key), value_of(default))
        if is_data([item, value_of(default)]) and not self._is_written(key):
            return self._asked("get", key, default)
        if key in self:
            return self[key]
        return default

    def _pin_keys(self) -> None:
        self._trace.pin(self._trace.add(call_of(list, "list"), (self._node,), {}))

    def __len__(self) -> int:
        self._pin_keys()
        return super().__len__()

    def __iter__(self) -> Iterator[Any]:
        self._pin_keys()
        return super().__iter__()

    def keys(self) -> Any:
        return list(self)

    def values(self) -> Any:
        return [self[key] for key in self]

    def items(self) -> Any:
        return [(key, self[key]) for key in self]

    def pop(self, key: Any, *default: Any) -> Any:
        self.get(key)  # which records that it was asked for
        return super().pop(key, *default)

    def setdefault(self, key: Any, default: Any = None) -> Any:
        if key not in self:
            self[key] = default
        return self[key]
