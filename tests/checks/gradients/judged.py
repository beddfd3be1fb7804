"""Running the checker on a case, or on a forward and a backward."""

import numpy as np

import layerkit as lk
from tests.gradient_cases.common import layer


def function_of(case, calls=None):
    class Layer(lk.Function):
        def forward(self, inputs):
            if calls is not None:
                calls.append(None)
            return case.forward(inputs)

        def backward(self, inputs, grad_outputs):
            return case.backward(inputs, grad_outputs)

    return Layer()


def report_on(case, seed=0, calls=None):
    inputs = case.inputs(np.random.default_rng(seed))
    with np.errstate(all="ignore"):
        return lk.check_gradients(function_of(case, calls), *inputs, seed=seed, raises=False)


def check(forward, backward, *inputs, calls=None):
    return report_on(layer("", "", lambda rng: inputs, forward, backward), calls=calls)


def is_judged_well(case, report):
    verdict = "fail" if case.wrong else "pass"
    return report.verdict == verdict and set(report.wrong) == set(case.wrong)


def causes(report):
    return {finding.cause for finding in report.findings if finding.cause}
