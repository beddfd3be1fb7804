"""A bundled layer's call as a function of its float arrays, for the tests of both bridges."""

import copy

import numpy as np

import layerkit as lk
from tests.plugins.cases import CASES, Constant, Draw


class SeededDraw(Draw):
    """Draws one call at random. Hypothesis would begin with the smallest, and these are costly."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)

    def int(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def flag(self):
        return bool(self.int(0, 1))


class Problem:
    """One drawn call. Its ``point`` holds the float arguments, and then a link's parameters."""

    def __init__(self, name):
        draw = SeededDraw(list(name.encode()))
        drawn, dtype = CASES[name].draw(draw), draw.pick("float32", "float64")
        self.dtype, self.parameters = dtype, {}
        if isinstance(drawn, tuple):
            made, self.call = drawn
            self.layer = getattr(lk.links, name)(*made.args, **made.kwargs).astype(dtype).eval()
            self.parameters = {key: p.data for key, p in self.layer.named_parameters()}
        else:
            self.layer, self.call = getattr(lk.functions, name), drawn
        if name == "batch_norm" and self.call.args[5]:  # no bridge lets a layer write to an input
            self.call.args = self.call.args[0], None, None, *self.call.args[3:]
        self.point = []
        self._arguments(self.point.append, np.asarray)
        self.point += self.parameters.values()

    def _arguments(self, variable, constant):
        def convert(value):
            if isinstance(value, Constant):
                return constant(value.array.astype(self.dtype))
            if isinstance(value, list | tuple):
                return type(value)(map(convert, value))
            if not isinstance(value, np.ndarray):
                return value
            if value.dtype.kind != "f":
                return constant(value)
            is_mask = np.isinf(value).any()
            return (constant if is_mask else variable)(value.astype(self.dtype))

        return convert(self.call.args), {k: convert(v) for k, v in self.call.kwargs.items()}

    def filled(self, values, constant):
        """Return the parameters by name, the arguments and the keywords, with these values."""
        given = iter(values)
        args, kwargs = self._arguments(lambda _: next(given), constant)
        return dict(zip(self.parameters, given, strict=True)), args, kwargs

    def loss(self, result, constant):
        """Weigh the squares of the outputs, so that even a linear layer has second derivatives."""
        rng = np.random.default_rng(0)
        outputs = result if isinstance(result, list | tuple) else [result]
        outputs = [y for y in outputs if y is not None]
        weights = [np.array(rng.standard_normal(tuple(y.shape)), self.dtype) for y in outputs]
        return sum((y * y * constant(w)).sum() for y, w in zip(outputs, weights, strict=True))

    def expected(self, point):
        """Return layerkit's own loss, its gradients, and those of the sum of their squares."""
        layer = copy.deepcopy(self.layer)
        leaves = [lk.Variable(x) for x in point]
        values, args, kwargs = self.filled(leaves, np.asarray)
        if values:
            layer.load_state_dict({key: x.data for key, x in values.items()}, strict=False)
            leaves[-len(values) :] = layer.parameters()
        loss = self.loss(layer(*args, **kwargs), np.asarray)
        first = lk.grad(loss, leaves, create_graph=True)
        second = lk.grad([(g * g).sum() for g in first if g is not None], leaves)
        return [np.asarray(loss.data), *_or_zeros(first, point), *_or_zeros(second, point)]

    def assert_close(self, found, expected):
        tolerance = 1e-3 if self.dtype == "float32" else 1e-9
        for got, array in zip(found, expected, strict=True):
            scale = max(1, np.abs(array).max(initial=0))
            np.testing.assert_allclose(np.asarray(got), array, 0, tolerance * scale)


def _or_zeros(grads, point):
    pairs = zip(grads, point, strict=True)
    return [np.zeros_like(x) if g is None else np.array(g) for g, x in pairs]
