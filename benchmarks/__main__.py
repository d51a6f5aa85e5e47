"""Time fediod and its peers on the same work."""

import argparse
import sys
import tempfile
from pathlib import Path
from subprocess import CalledProcessError

from benchmarks.environment import describe_machine
from benchmarks.process import CommandError
from benchmarks.workloads import DEFAULT_WORKLOADS, WORKLOADS, Bench


def main() -> None:
    options = _options()
    print(describe_machine())
    failed = []
    with tempfile.TemporaryDirectory(prefix="fediod-benchmark-") as scratch:
        bench = Bench(Path(scratch), options.data, options.peers, options.rounds, options.keep)
        for name in options.workloads or DEFAULT_WORKLOADS:
            try:
                for comparison in WORKLOADS[name](bench):
                    print(comparison.run(options.repeats), flush=True)
            except (CommandError, CalledProcessError) as error:
                print(f"{name}: {error}", file=sys.stderr)
                failed.append(name)
    if failed:
        sys.exit(f"error: {', '.join(failed)} failed.")


def _options() -> argparse.Namespace:
    def folder(text: str) -> Path:
        if not Path(text).is_dir():
            parser.error(f"{text} is not a folder")
        return Path(text).resolve()

    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    add = parser.add_argument
    names = f"{', '.join(WORKLOADS)} (default: all but yolo, which takes an hour)"
    add("workloads", nargs="*", metavar="WORKLOAD", help=names)
    add("--data", type=folder, metavar="DIR", help="holds the data sets (default: download)")
    add("--peers", type=folder, metavar="DIR", help="an environment that has the peers installed")
    add("--repeats", type=int, default=2, metavar="N", help="runs of each contender (default: 2)")
    add("--rounds", type=int, metavar="N", help="rounds in a run (default: the workload's own)")
    add("--keep", type=folder, metavar="DIR", help="keeps yolo's trained models, and reuses them")
    options = parser.parse_args()
    if unknown := [name for name in options.workloads if name not in WORKLOADS]:
        parser.error(f"{unknown[0]} is not a workload: choose {', '.join(WORKLOADS)}")
    if options.repeats < 1:
        parser.error("--repeats must be at least 1")
    if options.rounds is not None and options.rounds < 2:
        parser.error("--rounds must be at least 2, because the first is not timed")
    return options


if __name__ == "__main__":
    main()
