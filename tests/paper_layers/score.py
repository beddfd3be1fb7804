"""Scores derive, second derivatives and the naming of mistakes on a group of these layers.

python -m tests.paper_layers.score first|second|... [derive] [order] [name] [-k TEXT] [-v]
"""

import argparse
import inspect
import re
import time
from collections import Counter

import numpy as np

import layerkit as lk
from layerkit.deriving.verifying import compiled
from tests import paper_layers


def with_derived_backward(cls, source):
    return type(cls.__name__, (cls,), {"backward": compiled(source, cls)})


def derived(cls):
    """Derive from ``examples``, and check at ``elsewhere``: other shapes and settings."""
    try:
        source = lk.derive(cls)
    except lk.errors.DeriveError as error:
        return "refused for a loop" if "This loop cannot" in str(error) else "refused", str(error)
    except Exception as error:
        return "crashed", repr(error)
    examples = with_derived_backward(cls, source).elsewhere(np.random.default_rng(0))
    reports = [lk.check_gradients(e.layer, *e.inputs, raises=False) for e in examples]
    wrong = [str(report) for report in reports if report.verdict != "pass"]
    return "wrong" if wrong else "right", "\n".join([source, *wrong])


def second_order(cls):
    for example in cls.examples(np.random.default_rng(0)):
        report = lk.check_gradients(example.layer, *example.inputs, order=2, raises=False)
        if report.verdict != "pass":
            is_refused = "cannot be differentiated twice" in str(report)
            return "refused" if is_refused else report.verdict, str(report)
    return "right", ""


def named(cls):
    """A report is right if it has the mistake's kind, and a line that the label allows."""
    examples = cls.examples(np.random.default_rng(0))
    reports = [lk.check_gradients(e.layer, *e.inputs, raises=False) for e in examples]
    findings = [finding for report in reports for finding in report.findings]
    text = "\n".join(map(str, reports))
    terms = [f for f in findings if (f.cause or "").endswith(("-term", "-slope"))]
    if not terms:
        has_cause = any(finding.cause for finding in findings)
        return f"{cls.mistake.kind}: {'another cause' if has_cause else 'no cause'}", text
    lines = inspect.getsource(inspect.getmodule(cls.forward)).splitlines()
    for finding in terms:
        quoted = re.findall(r"`(.*?)`", finding.message)
        quoted += [
            lines[int(n) - 1] for n in re.findall(r"on line (\d+)(?!\d| of)", finding.message)
        ]
        is_there = any(piece in source for piece in cls.mistake.through for source in quoted)
        if is_there and finding.cause.startswith(cls.mistake.kind):
            return f"{cls.mistake.kind}: named as labelled", text
    return f"{cls.mistake.kind}: named at another step", text


SCORES = {
    "derive": (derived, paper_layers.right),
    "order": (second_order, paper_layers.right),
    "name": (named, paper_layers.mistaken),
}


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("group")
    parser.add_argument("scores", nargs="*", default=list(SCORES))
    parser.add_argument("-k", default="")
    parser.add_argument("-v", action="store_true", help="print every source and report")
    arguments = parser.parse_args()
    for name in arguments.scores:
        score, cases = SCORES[name]
        counts, start = Counter(), time.process_time()
        for cls in cases(arguments.group):
            if arguments.k in cls.__name__:
                result, text = score(cls)
                counts[result] += 1
                if arguments.v or not result.endswith(("right", "as labelled")):
                    print(f"--- {cls.__name__}: {result}\n{text}\n", flush=True)
        print(name, dict(sorted(counts.items())), f"in {time.process_time() - start:.0f} s")


if __name__ == "__main__":
    main()
