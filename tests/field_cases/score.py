"""Score layerkit on the pairs: ``python -m tests.field_cases.score known first second``."""

import argparse
import importlib
import sys
import time
import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

import layerkit as lk

from .case import Pair

SETS = ["known", "first", "second", "first_rewrites", "second_rewrites"]


def built(pair: Pair, make: Callable[[], Any], seed: int) -> tuple[Any, tuple[Any, ...]]:
    np.random.seed(seed)
    torch.manual_seed(seed)
    lk.seed(seed)
    return make(), pair.inputs()


def answer(pair: Pair, make: Callable[[], Any], seed: int) -> tuple[str, set[str], set[str]]:
    """Return the verdict, the checks that failed, and those that left a note."""
    layer, inputs = built(pair, make, seed)
    try:
        report = lk.check_layer(layer, *inputs, seed=seed, raises=False, **pair.options)
    except Exception as error:
        return f"raised {type(error).__name__}", set(), set()
    return report.verdict, {f.check for f in report.findings}, {f.check for f in report.notes}


def judge(pair: Pair, seed: int) -> dict[str, str | None]:
    """Return what went amiss with each side, or None. A fault counts only if its twin is clean."""
    verdict, failed, noted = answer(pair, pair.right, seed)
    is_clean = verdict == "pass" and pair.note not in noted
    amiss = {"right": None if is_clean else f"{verdict} {sorted(failed | noted)}"}
    if pair.wrong:
        verdict, failed, noted = answer(pair, pair.wrong, seed)
        is_found = pair.note in noted | failed if pair.note else verdict == "fail"
        amiss["wrong"] = None if is_found and is_clean else f"{verdict} {sorted(failed | noted)}"
    return amiss


def mislabelled(pairs: Sequence[Pair]) -> list[str]:
    return [
        f"{pair.name} ({side})"
        for pair in pairs
        for side, make in (("right", pair.right), ("wrong", pair.wrong))
        if make and pair.is_sound and pair.is_sound(built(pair, make, 0)[0]) != (side == "right")
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="+", choices=SETS)
    parser.add_argument("-k", default="", help="only pairs whose name holds this text")
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--least", type=float, default=1.0, help="the share of faults to find")
    parser.add_argument("--labels", action="store_true", help="verify the labels instead")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    sets = [importlib.import_module(f"{__package__}.{name}").PAIRS for name in args.sets]
    pairs = [pair for pairs in sets for pair in pairs if args.k in pair.name]
    if not pairs:
        parser.error("no pair is chosen")
    if args.labels:
        faulty = mislabelled(pairs)
        print(f"{len(pairs)} pairs; mislabelled: {', '.join(faulty) or 'none'}")
        return bool(faulty)
    tried, good = Counter[str](), Counter[str]()
    for pair in pairs:
        for seed in range(args.seeds):
            for side, fault in judge(pair, seed).items():
                tried[side] += 1
                good[side] += fault is None
                if fault:
                    print(
                        f"  {pair.kind}/{pair.name}, {side} layer, seed {seed}: {fault}", flush=True
                    )
    print(
        f"{good['wrong']} of {tried['wrong']} faults found, {good['right']} of {tried['right']} "
        f"right layers passed; {time.process_time():.0f} s"
    )
    return good["right"] < tried["right"] or good["wrong"] < args.least * tried["wrong"]


if __name__ == "__main__":
    sys.exit(main())
