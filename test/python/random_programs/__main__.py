"""A long differential run. From test/python: `python -m random_programs --programs 20000`.

Each line of its output gives the seed for `--first`, to carry on from there.
"""

import argparse
import sys
import time
from pathlib import Path

from random_programs.generate import failures_of, random_program, random_reduction

parser = argparse.ArgumentParser(description="Compare FlowIR with NumPy on random programs.")
parser.add_argument("--programs", type=int, default=100, help="how many to run")
parser.add_argument("--first", type=int, default=0, help="the first seed")
parser.add_argument("--batch", type=int, default=20, help="programs in one compiled module")
parser.add_argument("--targets", nargs="+", default=["cpu", "interpreter"], help="or cuda-sim")
parser.add_argument("--reductions", action="store_true", help="only multi-result reductions")
parser.add_argument("--keep", type=Path, help="a folder for the text of the programs that fail")
options = parser.parse_args()

make = random_reduction if options.reductions else random_program
end, failed = options.first + options.programs, set()
for first in range(options.first, end, options.batch):
    seeds = range(first, min(first + options.batch, end))
    programs = list(map(make, seeds))
    for target in options.targets:
        for program, error in failures_of(programs, target):
            failed.add(program.seed)
            cause = f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"
            print(f"FAILED seed {program.seed} on {target}: {cause}")
            if options.keep:
                options.keep.mkdir(parents=True, exist_ok=True)
                (options.keep / f"{program.seed}.mlir").write_text(program.text())
    count = seeds.stop - options.first
    cost = f"{1e3 * time.process_time() / count:.0f} ms of CPU each"
    print(f"{count - len(failed)} of {count} passed, {cost}; next seed {seeds.stop}", flush=True)
sys.exit(bool(failed))
