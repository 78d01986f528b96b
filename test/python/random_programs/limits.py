"""Random programs under random limits. From test/python: `python -m random_programs.limits 100`."""

import argparse
from collections import Counter

import numpy as np
from onnx_models import onnxruntime_session

import flowir
from flowir.runtime import checking
from random_programs.generate import random_program, run_program
from random_programs.networks import Network


def _run_network(network, executable):
    session = onnxruntime_session(network.model)
    for run in network.runs:
        results = executable(**run)
        results = results if isinstance(results, tuple) else (results,)
        for result, wanted in zip(results, session.run(None, run) if len(run["x"]) else ()):
            np.testing.assert_allclose(result, wanted, 2e-4, 2e-4, strict=True)


def check_limit(seed, target="cpu"):
    """Gives the kinds of change that met the limit, or None if it was refused.

    An odd seed is a program, and is compared with NumPy. An even one is a network of layers, and is
    compared with ONNX Runtime.
    """
    if seed % 2:
        program = random_program(seed)
        source, inputs = program.text(), list(map(program.outside, program.arguments))
    else:
        network = Network(seed)
        source, inputs = network.model, [network.runs[0]["x"]]
    options = {"target": target, "threads": 2 if target == "cpu" else None}
    whole = flowir.compile(source, **options)["main"].workspace_size(*inputs)
    limit = int(whole * np.random.default_rng(seed).uniform(0.3, 1))
    try:
        executable = flowir.compile(source, memory_limit=limit, **options)
    except flowir.CompileError as error:
        assert f"does not fit a memory limit of {limit:,} bytes" in str(error), error
        return None
    report = executable.report()["functions"]["main"]
    assert executable["main"].workspace_size(*inputs) <= report["workspace_bytes"] <= limit
    with checking():
        if seed % 2:
            run_program(program, executable, "main")
        else:
            _run_network(network, executable)
    return {saving["kind"] for saving in report["savings"]}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seeds", nargs="+", type=int, metavar="[FIRST] END [STEP]")
    parser.add_argument("--target", default="cpu")
    options, outcomes = parser.parse_args(), Counter()
    for seed in range(*options.seeds):
        try:
            kinds = check_limit(seed, options.target)
            outcome = "refused" if kinds is None else " and ".join(sorted(kinds)) or "unchanged"
        except Exception as error:
            outcome = "FAILED"
            print(f"seed {seed}: {' '.join(repr(error).split())[:300]}", flush=True)
        outcomes[outcome] += 1
    print(dict(outcomes))
    raise SystemExit("FAILED" in outcomes)
