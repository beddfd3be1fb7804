"""Run layerkit and a peer in turn, in separate processes, and print each median ratio."""

import argparse
import os
import platform
import statistics
import sys
from importlib import metadata
from pathlib import Path

from tests.benchmarks.rows import ROWS
from tests.benchmarks.worker import WorkloadError, run

COLUMNS = "{:14} {:56} {:>9} {:>9} {:>7} {:>15} {:>8}  {}"


def parse_args(argv):
    parser = argparse.ArgumentParser(prog="python -m tests.benchmarks", description=__doc__)
    add = parser.add_argument
    add("-k", default="", metavar="ROW", help="only the rows whose name holds this text")
    add("--rounds", type=int, default=3, help="how often the two sides alternate (default: 3)")
    add("--threads", type=int, default=cores(), help="for both sides (default: all cores)")
    add("--data", type=Path, metavar="DIR", help="MNIST (default: made-up digits, as many)")
    args = parser.parse_args(argv)
    args.rows = [row for row in ROWS if args.k in row.name]
    if not args.rows:
        parser.error(f"No row's name holds {args.k!r}: {', '.join(row.name for row in ROWS)}.")
    if min(args.rounds, args.threads) < 1:
        parser.error("--rounds and --threads are 1 or more.")
    return args


def cores():
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()


def describe_machine(threads):
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    models = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    installed = {found.name: found.version for found in metadata.distributions()}
    versions = [
        f"{name} {installed.get(name, 'absent')}" for name in ("layerkit", "numpy", "torch")
    ]
    return (
        f"{models[0] if models else platform.machine()}, {cores()} cores, {threads} threads; "
        f"{platform.system()}, Python {platform.python_version()}, {', '.join(versions)}"
    )


def compare(row, args):
    """Return the medians of both sides, and their ratio in each round."""
    pairs = []
    for number in range(1 if row.once else args.rounds):
        order = -1 if number % 2 else 1  # neither side always runs on the warmer machine
        sides = [row.ours, row.peer][::order]
        pairs.append([measure(side, row, args) for side in sides][::order])
    ours, peer = map(statistics.median, zip(*pairs, strict=True))
    return ours, peer, [first / second for first, second in pairs]


def measure(side, row, args):
    if not isinstance(side, str):
        return side
    return run(side, 1 if row.cpu else args.threads, args.data, row.cpu)


def shown(value, unit):
    steps = {"s": [(1, "s"), (1e-3, "ms"), (1e-6, "µs")], "B": [(1e6, "MB"), (1e3, "kB")]}
    size, name = next((step for step in steps.get(unit, ()) if value >= step[0]), (1, unit))
    return (
        f"{value / size:.3g} {name}".strip() if value < 999 * size else f"{value / size:.0f} {name}"
    )


def main(argv=None):
    args = parse_args(argv)
    print(describe_machine(args.threads), end="\n\n")
    heads = "row", "layerkit / peer", "layerkit", "peer", "ratio", "range", "target", ""
    print(COLUMNS.format(*heads).rstrip())
    status = 0
    for row in args.rows:
        try:
            ours, peer, ratios = compare(row, args)
        except WorkloadError as error:
            print(f"{row.name:14} could not run: {error}", flush=True)
            status = 1
            continue
        ratio = statistics.median(ratios)
        spread = f"{min(ratios):.3g}–{max(ratios):.3g}" if len(ratios) > 1 else ""
        figures = shown(ours, row.unit), shown(peer, row.unit), f"{ratio:.3g}", spread
        verdict = "met" if ratio <= row.target else "MISSED"
        print(
            COLUMNS.format(row.name, row.title, *figures, f"≤ {row.target:g}", verdict), flush=True
        )
    return status


if __name__ == "__main__":
    sys.stdout.reconfigure(errors="replace")
    sys.exit(main())
