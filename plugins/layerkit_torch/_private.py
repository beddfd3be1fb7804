"""Every use of PyTorch's private names, each behind a name of ours.

None has a fallback. Each has a test in ``test_private.py``, which fails if PyTorch drops the name
or changes what it does.
"""

import importlib
import inspect
import pickle
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any, NamedTuple, Self

import torch
from torch import nn
from torch._functorch import pyfunctorch
from torch._library.custom_ops import OPDEFS, CustomOpDef
from torch.autograd import forward_ad
from torch.autograd.function import BackwardCFunction, _SingleLevelFunction
from torch.fx import _symbolic_trace
from torch.utils import _pytree
from torch.utils._python_dispatch import TorchDispatchMode

__tracebackhide__ = True  # a report shows the layer's own lines


#: The module behind ``torch.compile``, which is slow to import.
DYNAMO = "torch._dynamo"


def backward_retains_graph() -> bool:
    """Say, inside a ``backward``, whether the running pass was given ``retain_graph=True``."""
    return torch._C._autograd._get_current_graph_task_keep_graph()


def in_transform() -> bool:
    """Say whether one of ``torch.func``'s transforms is active, ``torch.vmap`` included."""
    return torch._C._are_functorch_transforms_active()


def in_forward_mode() -> bool:
    """Say whether tensors may have tangents, under ``torch.func.jvp`` or ``dual_level``."""
    return forward_ad._current_level >= 0


def vmap_randomness() -> list[str]:
    """List the ``randomness`` of each ``vmap`` that is active."""
    levels = pyfunctorch.retrieve_all_functorch_interpreters()
    return [
        level.randomness() for level in levels if isinstance(level, pyfunctorch.VmapInterpreter)
    ]


def requires_grad_anywhere(tensor: torch.Tensor) -> bool:
    """Say whether any transform, or autograd below them all, follows this tensor's gradient."""
    while not tensor.requires_grad and torch._C._functorch.is_functorch_wrapped_tensor(tensor):
        tensor = torch._C._functorch.get_unwrapped(tensor)
    return tensor.requires_grad


def is_batched_gradient(tensor: torch.Tensor) -> bool:
    """Say whether ``is_grads_batched=True`` made this tensor. That calls no ``vmap`` rule."""
    return torch._C._functorch.is_legacy_batchedtensor(tensor)


def in_make_fx() -> bool:
    """Say whether ``make_fx`` records this thread's operators."""
    return torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.PROXY) is not None


def in_symbolic_trace() -> bool:
    """Say whether ``torch.fx`` traces. The function that tells it logs a warning."""
    return _symbolic_trace._is_fx_tracing_flag


def compiles_next_call() -> bool:
    """Say whether ``torch.compile`` runs this function as it is, but would trace those it calls.

    It does so after it has given up on a caller, as it does on ``vmap``. PyTorch 2.5 does not tell.
    """
    return _frame_callback() not in (None, False)


_frame_callback = getattr(torch._C._dynamo.eval_frame, "get_eval_frame_callback", lambda: None)


def is_exporting() -> bool:
    """Say whether ``torch.export`` is running. The public function is not in PyTorch 2.5."""
    return hasattr(torch.compiler, "is_exporting") and torch.compiler.is_exporting()


def run_while_compiling(function: Callable[[], None]) -> Callable[[], None]:
    """Have ``torch.compile`` run a function, not trace it.

    ``torch.compiler.assume_constant_result`` does the same, but imports Dynamo.
    """
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return function


def compiles_one_graph() -> bool:
    """Say, inside such a function, whether a break in the graph would be an error."""
    from torch._dynamo.symbolic_convert import InstructionTranslator

    return bool(InstructionTranslator.current_tx().one_graph)


def passing_through_compiler(error: type[Exception]) -> type[Exception]:
    """Return a subclass of ``error`` that Dynamo does not report as its own internal error."""
    from torch._dynamo.exc import TorchRuntimeError

    return type(error.__name__, (error, TorchRuntimeError), {"__module__": error.__module__})


class CustomizableModule(nn.Module):
    """A module whose subclasses can follow a conversion, and choose their name in ``repr``.

    PyTorch has no public hook for either. The methods to override start with an underscore, which
    leaves the public names free for parameters and children.
    """

    def _after_conversion(self) -> None:
        """Run after ``.to()``, ``.double()`` or their kin, called on this module or a parent."""

    def _display_name(self) -> str:
        """Return the name that ``repr`` and PyTorch's errors show."""
        return type(self).__name__

    def _apply(self, *args: Any, **kwargs: Any) -> Self:
        super()._apply(*args, **kwargs)  # type: ignore[no-untyped-call]
        self._after_conversion()
        return self

    def _get_name(self) -> str:
        return self._display_name()


def unsaved_buffers(module: nn.Module) -> list[str]:
    """Name a module's own buffers that are not persistent, those that are None too."""
    return sorted(module._non_persistent_buffers_set)


def flatten(tree: Any) -> tuple[list[tuple[str, Any]], Callable[[Sequence[Any]], Any]]:
    """Return the values in nested containers with their paths, and a way to put others there."""
    found, structure = _pytree.tree_flatten_with_path(tree, lambda value: type(value) is torch.Size)
    values = [(_pytree.keystr(path), value) for path, value in found]
    return values, lambda others: _pytree.tree_unflatten(others, structure)


def version(tensor: torch.Tensor) -> int:
    """Count the in-place operations on a tensor that autograd knows of."""
    return tensor._version


def is_traced(tensor: torch.Tensor) -> bool:
    """Say whether a tensor stands in for another, in a trace or under ``torch.func``."""
    dispatches = type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__
    return dispatches or torch._C._functorch.is_functorch_wrapped_tensor(tensor)


def next_node_number() -> int:
    """Return the number that this thread's next graph node will get."""
    return torch.autograd._get_sequence_nr()  # type: ignore[attr-defined]


def node_number(node: Any) -> int:
    """Return the number that a graph node got when it was made."""
    return node._sequence_nr()  # type: ignore[no-any-return]


def flags_unfrozen() -> AbstractContextManager[None]:
    """Allow a block to set PyTorch's global flags, even after ``disable_global_flags()``."""
    return torch.backends.__allow_nonbracketed_mutation()


@contextmanager
def intercepting(on_apply: Callable[..., Any], on_backward: Callable[..., Any]) -> Iterator[None]:
    """Route every ``autograd.Function`` through two callbacks for a block.

    Both patches lie below the user's class, so they also see an ``apply`` that was bound earlier.

    Args:
        on_apply: Takes the Function, its real ``apply``, the arguments and the keyword arguments.
        on_backward: Takes the graph node, its real backward, and the upstream gradients.
    """
    base: Any = _SingleLevelFunction
    node_base: Any = BackwardCFunction
    outer_apply = vars(base).get("apply")  # there is one inside another such block
    real_apply = outer_apply or inspect.getattr_static(base, "apply")
    real_backward = node_base.apply

    def apply(cls: Any, *args: Any, **kwargs: Any) -> Any:
        return on_apply(cls, real_apply.__get__(None, cls), args, kwargs)

    def backward(node: Any, *upstream: Any) -> Any:
        return on_backward(node, real_backward.__get__(node), upstream)

    base.apply, node_base.apply = classmethod(apply), backward
    try:
        yield
    finally:
        node_base.apply = real_backward
        if outer_apply is None:
            del base.apply
        else:
            base.apply = outer_apply


class AfterEachOperator(TorchDispatchMode):
    """Calls ``note(operator, args, result)`` after each of ATen's operators, for a block."""

    def __init__(self, note: Callable[..., None]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._note = note

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or the first operator would import Dynamo, which takes seconds

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        self._note(func, args, result)
        return result


def is_operator(value: Any) -> bool:
    """Say whether ``value`` is one of ``torch.ops``, or the result of ``custom_op``."""
    kinds = (torch._ops.OpOverload, torch._ops.OpOverloadPacket, CustomOpDef)
    return isinstance(value, kinds)


def operator_name(operator: Any) -> str:
    """Return an operator's name, such as ``mylib::scale``."""
    if isinstance(operator, CustomOpDef):
        return operator._qualname
    if isinstance(operator, torch._ops.OpOverloadPacket):
        return operator._qualified_op_name
    return str(operator.name())


def operator_arguments(operator: Any) -> list[str]:
    """Name an operator's positional arguments, unless it has several overloads to choose from."""
    if isinstance(operator, CustomOpDef):
        operator = operator._opoverload
    if isinstance(operator, torch._ops.OpOverloadPacket):
        overloads = operator.overloads()  # type: ignore[no-untyped-call]
        if len(overloads) != 1:
            return []
        operator = getattr(operator, overloads[0])
    return [argument.name for argument in operator._schema.arguments if not argument.kwarg_only]


class CustomOp(NamedTuple):
    """The operator behind a Function that ``register_autograd`` generated."""

    operator: Any
    #: The function that the user registered.
    backward: Any

    @property
    def parts(self) -> dict[str, Any]:
        """The operator's "kernel", and its "fake kernel" and "vmap" rule if it has them."""
        name, has_kernel = self.operator.name(), torch._C._dispatch_has_kernel_for_dispatch_key
        if definition := OPDEFS.get(name):
            parts = {"fake kernel": definition._abstract_fn, "vmap": definition._vmap_fn}
            return {"kernel": definition._init_fn} | {k: f for k, f in parts.items() if f}
        keys = {"fake kernel": "Meta", "vmap": "FuncTorchBatched"}
        return {"kernel": None} | {part: None for part, k in keys.items() if has_kernel(name, k)}


def custom_op_of(function: Any) -> CustomOp | None:
    """Return the operator that an ``autograd.Function`` was generated for, if it was."""
    forward = function.forward
    if forward.__module__ != "torch._library.autograd":
        return None
    held = inspect.getclosurevars(forward).nonlocals
    if "orig_forward" in held:  # an operator of lists of tensors has a further wrapper
        held = inspect.getclosurevars(held["orig_forward"]).nonlocals
    return CustomOp(held["op"], held["info"]._backward_fn)


def custom_op_arguments(args: Sequence[Any]) -> tuple[Sequence[Any], dict[str, Any]]:
    """Return what the operator was called with, given the arguments of its generated Function."""
    *args, metadata = args
    if hasattr(metadata, "input_spec"):  # lists of tensors were flattened
        *args, metadata = _pytree.tree_unflatten(args, metadata.input_spec)
    return args, metadata.keyword_only_args


def custom_op_keywords(args: Sequence[Any]) -> dict[str, Any]:
    """Return just the keyword arguments among those, which is quicker."""
    metadata = args[-2] if hasattr(args[-1], "input_spec") else args[-1]
    return metadata.keyword_only_args  # type: ignore[no-any-return]


def operator_named(name: str) -> Any:
    """Return the result of ``custom_op`` that has this name; else the operator in ``torch.ops``."""
    return OPDEFS.get(name) or torch._library.utils.lookup_op(name)


def _reduce_operator(operator: Any) -> tuple[Any, ...]:
    """Pickle an operator as the module that registers it; or, if a script does, as its parts."""
    name = operator_name(operator)
    definition = OPDEFS.get(name)
    if definition is None:
        entry = torch._library.simple_registry.singleton.find(name)
        fake = entry.fake_impl.kernel and entry.fake_impl.kernel.func
        module = getattr(inspect.unwrap(fake), "__module__", "__main__") if fake else "__main__"
        if module == "__main__" or module.startswith("torch."):
            raise pickle.PicklingError(f"it is not known which module registers {name}")
        return _imported_operator, (module, name)
    if (module := definition._init_fn.__module__) != "__main__":
        return _imported_operator, (module, name)
    kernels = {
        device: inspect.getclosurevars(inspect.unwrap(kernel)).nonlocals["fn"]
        for device, kernel in definition._backend_fns.items()
    }
    rules = definition._backward_fn, definition._setup_context_fn
    parts = kernels, rules, definition._abstract_fn, definition._vmap_fn
    # The parts are its state, since a backward may refer to its own operator.
    arguments = *name.split("::"), definition._schema, definition._init_fn
    return CustomOpDef, arguments, parts, None, None, _register


def _imported_operator(module: str, name: str) -> Any:
    importlib.import_module(module)
    return operator_named(name)


def _register(operator: CustomOpDef, parts: Any) -> None:
    kernels, (backward, setup_context), fake, vmap = parts
    for device, kernel in kernels.items():
        operator.register_kernel(device)(kernel)
    if backward:
        operator.register_autograd(backward, setup_context=setup_context)
    if fake:
        operator.register_fake(fake)
    if vmap:
        operator.register_vmap(vmap)


#: How to pickle each kind of operator.
OPERATOR_REDUCERS: dict[type, Callable[[Any], Any]] = dict.fromkeys(
    (CustomOpDef, torch._ops.OpOverload), _reduce_operator
)
