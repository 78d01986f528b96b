"""Run ONNX's node tests on numeric tensors that ONNX Runtime passes, and print FlowIR's share.

The exit status is 1 if a case is wrong or crashes.
"""

import sys
from functools import partial

from harness import Record, Wrong, chosen, command_line, run_forked, shares
from onnx_cases import Case, cached_cases
from onnx_variants import FORMS

import flowir


def check(case: Case, form: str = "given", interprets: bool = False, target: str = "cpu") -> None:
    runs = list(FORMS[form](case))
    model = runs[0][1].model
    run = (
        partial(flowir.interpret, model) if interprets else flowir.compile(model, target, threads=1)
    )
    for name, each in runs:
        try:
            results = run(*each.inputs)
            each.compare(results if isinstance(results, tuple) else [results])
        except (Wrong, flowir.ExecutionError) as error:
            raise type(error)(f"{name}: {error}") from None


def main() -> int:
    parser = command_line(__doc__, "test_reduce_*")
    parser.add_argument("--all", action="store_true", help="also what ONNX Runtime does not pass")
    parser.add_argument("--form", choices=FORMS, default="given", help="make the cases harder")
    parser.add_argument("--interpret", action="store_true", help="test only the importer")
    arguments = parser.parse_args()

    cases = cached_cases()
    record = Record(
        f"onnx-{arguments.form}" + "-interpreted" * arguments.interpret, arguments.target
    )
    names = [
        name
        for name, case in cases.items()
        if (case.passes_in_onnxruntime or arguments.all)
        and not (arguments.failed and name in record.passed)
    ]
    for outcome in run_forked(
        chosen(names, arguments),
        lambda name: check(cases[name], arguments.form, arguments.interpret, arguments.target),
    ):
        record.add(outcome)
    print(shares(record.outcomes))
    return record.exit_status


if __name__ == "__main__":
    sys.exit(main())
