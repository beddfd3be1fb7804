"""Each test fails if PyTorch drops, or changes, a private name that the bridge uses."""

import pickle

import pytest

torch = pytest.importorskip("torch")

from layerkit_torch import _private  # noqa: E402


def test_backward_knows_whether_the_graph_is_retained():
    seen = []
    y = torch.ones((), requires_grad=True) * 2
    y.register_hook(lambda _: seen.append(_private.backward_retains_graph()))
    y.backward(retain_graph=True)
    y.backward()
    assert seen == [True, False]


@pytest.mark.parametrize(
    "convert",
    [
        lambda module: module.double(),
        lambda module: module.to(torch.float64),
        lambda module: torch.nn.Sequential(module).double()[0],
    ],
    ids=["double", "to", "parent"],
)
def test_a_module_is_told_after_a_conversion(convert):
    seen = []

    class Following(_private.CustomizableModule):
        def _after_conversion(self):
            seen.append(self.weight.dtype)

    module = Following()
    module.weight = torch.nn.Parameter(torch.ones(2))
    assert convert(module) is module
    assert seen == [torch.float64]


def test_a_module_chooses_its_name_in_repr():
    class Renamed(_private.CustomizableModule):
        def _display_name(self):
            return "Chosen"

    assert repr(Renamed()) == "Chosen()"


def test_containers_are_flattened_with_paths_and_built_again():
    values, rebuild = _private.flatten({"h": (1, [2])})
    assert values == [("['h'][0]", 1), ("['h'][1][0]", 2)]
    assert rebuild([3, 4]) == {"h": (3, [4])}


def test_a_tensor_counts_its_in_place_operations():
    x = torch.ones(2)
    before = _private.version(x)
    x.add_(1)
    assert _private.version(x) == before + 1


def test_nodes_are_numbered_in_order():
    x = torch.ones(2, requires_grad=True)
    earlier = x * 2
    number = _private.next_node_number()
    assert _private.node_number(earlier.grad_fn) < number <= _private.node_number((x * 3).grad_fn)


def test_frozen_flags_can_be_set_for_a_block():
    with _private.flags_unfrozen():  # this outer block undoes the freezing
        torch.backends.disable_global_flags()
        with _private.flags_unfrozen():
            assert not torch.backends.flags_frozen()
        assert torch.backends.flags_frozen()


def test_apply_and_backward_are_intercepted_also_in_nested_blocks():
    class Double(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: 2 * x)
        backward = staticmethod(lambda ctx, gy: 2 * gy)

    seen, bound_earlier, x = [], Double.apply, torch.ones((), requires_grad=True)

    def on_apply(function, apply, args, kwargs):
        seen.append(function)
        return apply(*args, **kwargs)

    def on_backward(node, backward, upstream):
        return 10 * backward(*upstream)

    with _private.intercepting(on_apply, on_backward):
        with _private.intercepting(on_apply, on_backward):
            bound_earlier(x).backward()
        assert (seen, x.grad) == ([Double, Double], 200)
    assert torch.autograd.grad(bound_earlier(x), x)[0] == 2
    assert len(seen) == 2


@torch.library.custom_op("layerkit_private::one", mutates_args=())
def one(x: torch.Tensor, *, factor: float = 1.0) -> torch.Tensor:
    return factor * x


@torch.library.custom_op("layerkit_private::many", mutates_args=())
def many(x: list[torch.Tensor], *, factor: float = 1.0) -> torch.Tensor:
    return factor * x[0]


def test_an_operator_tells_its_name_and_arguments():
    packet = torch.ops.layerkit_private.one
    for operator in (one, packet, packet.default):
        assert _private.is_operator(operator)
        assert _private.operator_name(operator) == "layerkit_private::one"
        assert _private.operator_arguments(operator) == ["x"]
    assert not _private.is_operator(torch.sin)


@pytest.mark.parametrize("operator", [one, many], ids=["tensor", "list"])
def test_a_generated_function_leads_back_to_its_operator(operator):
    def backward(ctx, gy):
        raise NotImplementedError

    def on_apply(function, apply, args, kwargs):
        seen.append((_private.custom_op_of(function), _private.custom_op_arguments(args)))
        keywords.append(_private.custom_op_keywords(args))
        return apply(*args, **kwargs)

    operator.register_autograd(backward)
    seen, keywords, x = [], [], torch.ones(2, requires_grad=True)
    argument = x if operator is one else [x]
    with _private.intercepting(on_apply, None):
        operator(argument, factor=3.0)
    ((found, (args, kwargs)),) = seen
    assert found.backward is backward
    assert _private.operator_name(found.operator) == _private.operator_name(operator)
    assert (list(args), kwargs) == ([argument], {"factor": 3.0})
    assert keywords == [{"factor": 3.0}]


def test_unsaved_buffers_are_named():
    module = torch.nn.BatchNorm1d(2)
    module.register_buffer("state", None, persistent=False)
    assert _private.unsaved_buffers(module) == ["state"]


def test_a_tensor_that_stands_in_for_another_is_recognized():
    seen = []

    def look(x):
        seen.append(_private.is_traced(x))
        return x

    look(torch.ones(2))
    look(torch.nn.Parameter(torch.ones(2)))
    torch.vmap(look)(torch.ones(2))
    with torch._subclasses.FakeTensorMode():
        look(torch.ones(2))
    assert seen == [False, False, True, True]


def test_each_operator_is_seen_with_its_result():
    seen, x = [], torch.ones(2)
    with _private.AfterEachOperator(lambda operator, args, result: seen.append((operator, result))):
        y = x.sin()
    assert seen == [(torch.ops.aten.sin.default, y)]


def test_an_operator_is_found_by_its_name():
    assert _private.operator_named("layerkit_private::one") is one
    assert _private.operator_named("aten::sin") is torch.ops.aten.sin.default


def test_an_operator_is_pickled_as_the_module_that_registers_it():
    for operator in (one, torch.ops.layerkit_private.one.default):
        load, arguments = _private.OPERATOR_REDUCERS[type(operator)](operator)
        assert arguments == (__name__, "layerkit_private::one")
        assert load(*arguments) is one
    with pytest.raises(pickle.PicklingError, match="which module registers aten::sin"):
        _private.OPERATOR_REDUCERS[type(torch.ops.aten.sin.default)](torch.ops.aten.sin.default)


def test_transforms_and_forward_mode_are_seen():
    seen = []

    def look(x):
        seen.append((_private.in_transform(), _private.in_forward_mode()))
        return x

    x = look(torch.ones(1))
    torch.vmap(look)(x)
    torch.func.jvp(look, (x,), (x,))
    with torch.autograd.forward_ad.dual_level():
        look(x)
    assert seen == [(False, False), (True, False), (True, True), (False, True)]


def test_each_vmap_tells_its_randomness():
    seen = []
    look = torch.func.grad(lambda x: seen.append(_private.vmap_randomness()) or x)
    torch.vmap(torch.vmap(look, randomness="same"))(torch.ones(1, 1))
    assert seen == [["error", "same"]]


def test_an_outer_transforms_gradient_shows_through_an_inner_ones_wrapper():
    seen = []

    def inner(x, outer, constant):
        seen.extend([outer.requires_grad, *map(_private.requires_grad_anywhere, (outer, constant))])
        return x

    one = torch.ones(())
    torch.func.grad(lambda outer: torch.func.grad(inner)(one, outer, one))(one)
    assert seen == [False, True, False]


def test_a_batched_gradient_is_recognised():
    seen = []
    x = torch.ones(2, requires_grad=True)
    y = x * 2
    y.register_hook(lambda gy: seen.append(_private.is_batched_gradient(gy)))
    torch.autograd.grad(y, x, torch.eye(2), is_grads_batched=True, retain_graph=True)
    torch.autograd.grad(y, x, torch.ones(2))
    assert seen == [True, False]


@pytest.mark.slow
def test_make_fx_and_export_are_seen():
    from torch.fx.experimental.proxy_tensor import make_fx

    seen = []

    class Looking(torch.nn.Module):
        def forward(self, x):
            seen.append((_private.in_make_fx(), _private.is_exporting()))
            return x + 1

    x = Looking()(torch.ones(1))
    make_fx(Looking())(x)
    torch.export.export(Looking(), (x,), strict=False)
    assert seen[:2] == [(False, False), (True, False)]
    assert seen[2][1]


@pytest.mark.slow
def test_a_function_that_runs_while_compiling_can_refuse_one_graph():
    @_private.run_while_compiling
    def refuse():
        if _private.compiles_one_graph():
            raise _private.passing_through_compiler(ArithmeticError)("one graph")

    def double(x):
        refuse()
        return 2 * x

    with pytest.raises(ArithmeticError, match="one graph"):
        torch.compile(double, fullgraph=True, backend="eager")(torch.ones(()))
    assert torch.compile(double, backend="eager")(torch.ones(())) == 2


def test_a_symbolic_trace_is_seen():
    seen = [_private.in_symbolic_trace()]
    torch.fx.symbolic_trace(lambda x: seen.append(_private.in_symbolic_trace()) or x)
    assert seen == [False, True]


@pytest.mark.slow
def test_a_function_that_the_compiler_skips_knows_that_it_is_watched():
    seen = [_private.compiles_next_call()]
    skipped = torch.compiler.disable(
        lambda: seen.append(_private.compiles_next_call()), recursive=False
    )
    torch.compile(lambda x: skipped() or x + 1, backend="eager")(torch.ones(()))
    assert seen == [False, True]
