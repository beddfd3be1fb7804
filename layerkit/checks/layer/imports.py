"""Acting when a framework is imported, without importing it any earlier than the program does."""

import importlib.util
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

__tracebackhide__ = True


@contextmanager
def on_import(
    name: str, context: Callable[[], AbstractContextManager[Any]], *, before: bool = False
) -> Iterator[None]:
    """Enter ``context()`` once the module ``name`` is imported, and leave it when the block ends.

    Args:
        name: The module. If it is imported already, the context is entered at once.
        context: Makes the context.
        before: Whether to enter it just before the module's code runs, and not just after.
    """
    with ExitStack() as stack:

        def enter() -> None:
            finder.remove()
            stack.enter_context(context())

        finder = _Finder(name, enter, before)
        if sys.modules.get(name) is not None:
            enter()
        else:
            sys.meta_path.insert(0, finder)
        try:
            yield
        finally:
            finder.remove()


class _Finder:
    """Lets the other finders find the module, and wraps the loader that they choose."""

    def __init__(self, name: str, action: Callable[[], None], is_before: bool) -> None:
        self.name, self.action, self.is_before = name, action, is_before
        self._is_searching = False

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name != self.name or self._is_searching:
            return None
        self._is_searching = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._is_searching = False
        if spec is not None and spec.loader is not None:
            spec.loader = _Loader(spec.loader, self)  # type: ignore[assignment]
        return spec

    def remove(self) -> None:
        with suppress(ValueError):
            sys.meta_path.remove(self)


class _Loader:
    def __init__(self, real: Any, finder: _Finder) -> None:
        self._real, self._finder = real, finder

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__ is not None
        module.__loader__ = module.__spec__.loader = self._real
        if self._finder.is_before:
            self._finder.action()
        self._real.exec_module(module)
        if not self._finder.is_before:
            self._finder.action()
