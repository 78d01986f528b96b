"""Run PyTorch's OpInfo samples through `from_torch`, and print FlowIR's share for each type.

A case is an op in one type. It passes if all its chosen samples do, as they are and then with NaN,
infinities and extreme integers among their data. The exit status is 1 if one is wrong or crashes.
"""

import argparse
import fnmatch
import gc
import logging
import random
import sys
import warnings
from collections.abc import Sequence
from functools import partial
from itertools import islice
from typing import Any

import torch
from harness import Outcome, Record, chosen, command_line, run_forked, shares
from torch.testing._internal import common_methods_invocations as opinfo
from torch_samples import Sample

import flowir
from flowir.frontends.torch_arrays import to_torch

_TYPES = "float32 bfloat16 float16 int64 uint8 bool".split()
_SPARSE = "sparse.* to_sparse"
_FACTORING = """cholesky* geqrf logdet lu lu_* ormqr pca_lowrank pinverse qr svd* triangular_solve
norm.nuc linalg.cholesky* linalg.cond linalg.det linalg.eig* linalg.householder_product linalg.inv*
linalg.ldl_* linalg.lstsq* linalg.lu* linalg.matrix_rank* linalg.pinv* linalg.qr linalg.slogdet
linalg.solve* linalg.svd* linalg.tensorinv linalg.tensorsolve"""
_SPECIAL = "special.* digamma i0 igamma* lgamma mvlgamma.* polygamma.*"
_LEFT_OUT = f"{_SPARSE} {_FACTORING} {_SPECIAL}".split()


def samples_of(op: Any, dtype: str, count: int, seed: int) -> list[Sample]:
    """Each type gets other samples, so that a run over all types sees more of them."""
    if getattr(torch, dtype) not in op.supported_dtypes("cpu"):
        return []
    torch.manual_seed(seed)
    # `op.sample_inputs` would inspect the stack, which takes longer than to compile.
    found = list(op.sample_inputs_func(op, "cpu", getattr(torch, dtype), False))
    random.Random(f"{seed} {dtype}").shuffle(found)
    return list(islice(filter(_runs_eagerly, (Sample(op, each) for each in found)), count))


def _runs_eagerly(sample: Sample) -> bool:
    try:
        sample(sample.tensors)
    except (RuntimeError, AssertionError):  # Some need a GPU.
        return False
    return True


def check(samples: Sequence[Sample], options: argparse.Namespace) -> None:
    """All samples are one program, since most of the time goes into starting on one."""

    def model(*groups: list[torch.Tensor]) -> list[list[torch.Tensor]]:
        return [sample(tensors) for sample, tensors in zip(samples, groups)]

    def all_dynamic(x: torch.Tensor) -> dict[int, Any]:
        return dict.fromkeys(range(x.ndim), torch.export.Dim.AUTO)

    plain, chance = tuple(sample.tensors for sample in samples), random.Random(options.seed)
    shapes = (tuple(list(map(all_dynamic, group)) for group in plain),) if options.dynamic else None
    try:
        source = flowir.from_torch(model, plain, shapes if any(plain) else None)
    except flowir.CompileError as error:  # Its cause may be one of torch.export's own.
        raise flowir.CompileError(str(error)[:400]) from None
    run = (
        partial(flowir.interpret, source)
        if options.interpret
        else flowir.compile(source, options.target, threads=1)
    )
    counts = [len(sample(sample.tensors)) for sample in samples]
    for groups in (plain, [sample.extremes(chance) or sample.tensors for sample in samples]):
        found = run(*(x for group in groups for x in group))
        results = map(to_torch, found if isinstance(found, tuple) else [found])
        for sample, tensors, count in zip(samples, groups, counts):
            sample.check(list(islice(results, count)), tensors)


def main() -> int:
    parser = command_line(__doc__, "nn.functional.*")
    parser.add_argument("--types", nargs="+", default=_TYPES, metavar="TYPE")
    parser.add_argument("--each", type=int, default=2, help="the most samples of a case")
    parser.add_argument("--dynamic", action="store_true", help="export with dynamic sizes")
    parser.add_argument("--interpret", action="store_true", help="test the importer alone")
    parser.add_argument("--all", action="store_true", help="also the kinds of op that are left out")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable(logging.CRITICAL)
    torch.set_num_threads(1)  # OpenMP hangs in a forked worker once its threads have run.
    # The samples of some ops call them through this, which no tracer can follow.
    opinfo.wrapper_set_seed = lambda op, *args, **kwargs: op(*args, **kwargs)

    ops = {
        op.full_name: op
        for op in opinfo.op_db
        if options.all or not any(fnmatch.fnmatch(op.full_name, each) for each in _LEFT_OUT)
    }
    suite = "torch" + "-dynamic" * options.dynamic + "-interpreted" * options.interpret
    record = Record(suite, options.target)
    cases = [
        [f"{name}:{dtype}" for dtype in options.types if samples_of(ops[name], dtype, 1, 0)]
        for name in chosen(ops, options)
    ]
    skipped = [c for group in cases for c in group if options.failed and c in record.passed]
    groups = [" ".join(c for c in group if c not in skipped) for group in cases]

    def check_group(group: str) -> None:
        named = [case.split(":") for case in group.split()]
        chosen = [s for n, t in named for s in samples_of(ops[n], t, options.each, options.seed)]
        check(chosen, options)

    flowir.compile(flowir.from_torch(torch.neg, torch.ones(1)))  # The workers inherit its imports.
    gc.freeze()
    apart = []
    for outcome in run_forked(list(filter(None, groups)), check_group):
        if outcome.verdict != "pass" and " " in outcome.name:
            apart += outcome.name.split()
        else:
            for case in outcome.name.split():
                record.add(outcome._replace(name=case))
    for outcome in run_forked(apart, check_group):
        record.add(outcome)
    outcomes = record.outcomes + [Outcome(case, "pass") for case in skipped]
    for dtype in options.types:
        print(f"{dtype:9}{shares([each for each in outcomes if each.name.endswith(f':{dtype}')])}")
    return record.exit_status


if __name__ == "__main__":
    sys.exit(main())
