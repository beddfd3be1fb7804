"""The words for what is particular to the recorded calls of a program."""

from ...errors import CannotCheckError
from ..gradients.results import Measurement
from ..layer.recorder import MOST_BYTES
from .data import Finding, Outcome
from .diagnoses import relative
from .text import counted, listed
from .tracebacks import brief, own_frames

TOO_LARGE = (
    f"its calls do not fit into the {MOST_BYTES // 2**20} MiB that all recordings share\n"
    "Run the program with a smaller batch or model."
)

LOOKED_FOR = (
    "Looked for: calls of a torch.autograd.Function, a torch.library operator with a backward, a "
    "jax.custom_vjp or custom_jvp, and an lk.Function, other than the frameworks' own."
)
UNSEEN = (
    "Not seen: calls in a subprocess (torchrun, pytest -n, multiprocessing), inside torch.func or "
    "TorchScript, and backwards written in C++."
)


def not_replayed(error: BaseException) -> str:
    """Forward raises at inputs that it took in the program."""
    if isinstance(error, CannotCheckError):
        return str(error)
    lines = [f"its calls cannot be replayed: {brief(error)}", *own_frames(error)]
    advice = "It needs more of the program around it. Check what calls it, with lk.check_layer."
    return "\n".join([*lines, advice])


def calls_left_out(count: int, error: BaseException) -> Finding:
    """Some of a layer's calls could not be replayed, and others could."""
    message = f"{counted(count, 'call')} went unchecked: {brief(error).splitlines()[0]}"
    return Finding("unchecked", message, verdict="note")


def lost_with_the_program(cause: str) -> str:
    """The process that had the calls has died, and they are not on disk."""
    return (
        f"the program's process has ended, and its calls could not be stored: {cause}\n"
        "To check it alone, run again with -k and its name."
    )


def not_loaded(error: BaseException) -> str:
    """Stored calls cannot be read back."""
    return "\n".join([f"its stored calls cannot be loaded: {brief(error)}", *own_frames(error)])


def wrong_at_full_size(found: Measurement, error: float) -> Outcome:
    """The gradients are right in the example that was cut from a call, and wrong in the call."""
    wrong = [x for x, r in zip(found.leaves, found.results, strict=False) if r.verdict == "fail"]
    what = f"gradient for {listed(list(map(str, wrong)))}" if wrong else "result"
    summary = f"wrong {what} at the full size of its call"
    lines = [
        f"The relative error along a random direction is {relative(error)}.",
        "It is right when cut down: look for a limit on a block, a buffer or an index.",
    ]
    message = "\n".join([summary, *lines])
    findings = [Finding("", message, wrong=leaf.key) for leaf in wrong] or [Finding("", message)]
    return Outcome("", "fail", summary, lines, findings)
