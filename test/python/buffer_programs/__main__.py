"""Check many random programs in every mode."""

import argparse
import sys
from unittest.mock import patch

from buffer_programs import MODES, check, generate, place_only, whole_pipeline
from flowir.targets.host import llvm_api


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=0, help="the seed of the first program")
    parser.add_argument("--count", type=int, default=2000)
    parser.add_argument("--whole-pipeline", action="store_true", help="not only buffer placement")
    parser.add_argument("--stateful", action="store_true", help="with mutable globals")
    options = parser.parse_args()
    make = whole_pipeline if options.whole_pipeline else place_only
    if not options.whole_pipeline:  # It halves the time, and no bad access is optimized away.
        patch.object(llvm_api, "_DEFAULT_EFFORT", 0).start()
        patch.object(llvm_api.Module, "optimize", lambda self, passes: None).start()
    refused = failed = 0
    for done, seed in enumerate(range(options.first, options.first + options.count), 1):
        program = generate(seed, options.stateful)
        for mode in MODES:
            try:
                refused += not check(program, mode, make)
            except Exception as error:
                failed += 1
                print(f"seed {seed}, {mode}: {type(error).__name__}: {error}", flush=True)
        if done % 100 == 0 or done == options.count:
            print(f"{done} programs: {failed} failures, {refused} refused for sizes", flush=True)
    return int(failed > 0)


sys.exit(main())
