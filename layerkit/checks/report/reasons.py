"""Why a check, or one of its derived inputs, is skipped. ``where`` describes that input."""

from .tracebacks import brief

# The example itself stands in the way

NOTHING_TO_DIFFERENTIATE = "nothing to differentiate"
DOES_NOT_RUN = "the example does not run"
NOT_REPEATABLE = "forward is not repeatable"
VALUE_DIFFERS = "the output changes when a gradient is asked for"
UNWRITTEN = "a result holds memory that is never written"
WRONG_SHAPE = "a gradient has the wrong shape"
WRONG_AT_EXAMPLE = "the gradients are wrong at the example itself"

# The check does not apply

NONE_DERIVED = "no such input can be derived"
NO_FLOAT_INPUT = "no float input"
NO_INTEGER_INPUT = "no integer input"
MEANINGFUL_INTEGERS = "its integers are permutations or offsets, which do not repeat"
NO_MASK = "no mask"
NO_LABELS = "no integer input has a known range"
NO_TWIN_INPUTS = "no two inputs are alike"
NO_FREE_AXIS = "forward refuses every other length"
ONLY_AXIS = "a vector's only axis is no batch"
NO_RULE = "it has no forward and backward of the user's whose source is at hand"
NO_HAND_WRITTEN_BACKWARD = "it has no hand-written backward"
NO_SECOND_DERIVATIVE = "no second derivative runs, or none can be measured"
INEXACT_BACKWARD = "backward is declared to be inexact"
CONSTRAINED = "backward is right only along a constraint on its input"
IS_RANDOM = "forward is random, or changes its state"
WRITES = "it writes into what it is handed"
NOT_FLOAT32 = "the example is not float32"
MAY_NEVER_END = "it loops until a tolerance is met, which in a shorter float may be never"
NO_HALF_FLOAT = "the framework has no half float for it"
NO_OPTIONAL_INPUT = "no optional input"
NO_PARAMETER = "no parameter"
ONE_OUTPUT = "one output"
NO_AXIS = "no input has an axis"
NO_TWO_AXES = "no input has two axes"
NO_MORE_AXES = "no signature allows more axes"
FIXED_BATCH = "forward refuses another length of the first axis"
NO_REFERENCE = "forward is compared with nothing: no reference is given"
NOT_CLAIMED = "no such axis is claimed"
NO_BATCH_IN_OUTPUT = "the output has no one batch axis with several samples"
KEEPS_STATISTICS = "it keeps statistics of the batch"
NOT_A_MODULE = "a function may use only part of a module"
STILL_LAZY = "forward leaves a lazy parameter without values"


def no_fresh_instance(error: BaseException) -> str:
    """A module could be neither constructed again nor copied."""
    return f"no fresh instance can be made: {brief(error)}"


def no_rule(name: str) -> str:
    """The layer makes no claim about this transform."""
    return f"it defines no {name} rule"


def rule_refuses(name: str, error: BaseException) -> str:
    """A rule for this transform says that it does not cover a case."""
    return f"the {name} rule refuses a case: {brief(error).splitlines()[0]}"


def too_large(shape: tuple[int, ...]) -> str:
    """A derived shape has far more elements than the example's."""
    return f"the shape {shape} would be too large"


# A derived input cannot be judged


def refused(where: str, error: BaseException) -> str:
    """Forward raised there."""
    return f"forward refuses {where}: {brief(error).splitlines()[0]}"


def reference_refuses(where: str, error: BaseException) -> str:
    """The reference raised there."""
    return f"the reference refuses {where}: {brief(error).splitlines()[0]}"


def reference_not_finite(where: str) -> str:
    """No output of the reference is finite there."""
    return f"the reference is not finite on {where}"


def reference_not_meant_for(where: str) -> str:
    """The reference takes a shape by accident."""
    return f"the reference is not meant for {where}"


def draws_differ(where: str) -> str:
    """A random layer does not vary with its reference there."""
    return f"the layer draws otherwise than its reference on {where}"


def cannot_judge(where: str, doubt: str) -> str:
    """The measurement there was inconclusive."""
    return f"cannot judge {where}: {doubt}"


def refused_around(where: str) -> str:
    """Forward raised next to it."""
    return f"forward refuses the points around {where}"


def not_finite(where: str) -> str:
    """An output is NaN or infinite there."""
    return f"forward is not finite on {where}"


def not_finite_inside(where: str) -> str:
    """An empty output hides a NaN there."""
    return f"forward is not finite inside on {where}"


def on_a_pole(where: str) -> str:
    """An output is finite there only thanks to rounding."""
    return f"forward is all but infinite on {where}"


def ill_conditioned(where: str) -> str:
    """Forward magnifies rounding there, so no step can measure a slope."""
    return f"forward is ill-conditioned on {where}"


def negligible(where: str) -> str:
    """The error there is next to nothing beside the usual gradient."""
    return f"on {where} the gradient is lost in rounding"


def kink_between_calls(where: str) -> str:
    """Each call gives a subgradient there, but their product is none."""
    return f"on {where} each call is right, but the chain rule fails at their kinks or rounding"


def loses_meaning(where: str) -> str:
    """An input's offsets or indices cannot follow."""
    return f"its integers would make no sense with {where}"


def not_meant_for(where: str) -> str:
    """Forward takes a shape by accident, and backward says so by raising or by a wrong shape."""
    return f"the layer is not meant for {where}"


def out_of_memory(where: str) -> str:
    """A larger input did not fit."""
    return f"it ran out of memory with {where}"


def edits_in_place(where: str) -> str:
    """Forward writes into one input, as it has declared, and so into the other too."""
    return f"forward writes into an input, which rules out {where}"


def not_swept(names: str) -> str:
    """These inputs may be bounds or scales, whose sign and order matter; or they are too many."""
    return f"the values of {names} were not swept"


def other_sign(name: str) -> str:
    """A solver is not taken outside the signs of its example."""
    return f"{name} was not given the other sign, for which its loop might never end"


def too_many_candidates(count: int) -> str:
    """The cheap test had doubts at more inputs than get the whole check."""
    return f"{count} inputs were too noisy for the quick test, and not measured in full"


def no_graph(where: str) -> str:
    """No gradient is recorded in that mode."""
    return f"{where} records no graph"
