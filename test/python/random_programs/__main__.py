"""A long differential run. From test/python: `python -m random_programs --programs 5000`."""

import argparse
import sys
from pathlib import Path

from random_programs.generate import check, random_program, random_reduction

parser = argparse.ArgumentParser(description="Compare FlowIR with NumPy on random programs.")
parser.add_argument("--programs", type=int, default=100, help="how many to run")
parser.add_argument("--first", type=int, default=0, help="the first seed")
parser.add_argument("--targets", nargs="+", default=["cpu", "cuda-sim", "interpreter"])
parser.add_argument("--reductions", action="store_true", help="only multi-result reductions")
parser.add_argument("--keep", type=Path, help="a folder for the text of the programs that fail")
options = parser.parse_args()

failures = 0
for seed in range(options.first, options.first + options.programs):
    program = (random_reduction if options.reductions else random_program)(seed)
    for target in options.targets:
        print(f"seed {seed} on {target}: ", end="", flush=True)  # A crash leaves this line.
        try:
            check(program, target)
            print("ok")
        except Exception as error:
            failures += 1
            print(f"FAILED {type(error).__name__}: {' '.join(str(error).split())[:300]}")
            if options.keep:
                options.keep.mkdir(parents=True, exist_ok=True)
                (options.keep / f"{seed}.mlir").write_text(program.text())
print(f"{options.programs} programs, {failures} failures")
sys.exit(failures > 0)
