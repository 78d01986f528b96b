"""Run a program after each pass, and name the first pass that changes its results."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from mlir import ir

from flowir.compilation import Compilation
from flowir.debug.interpret import call, make_interpretable
from flowir.errors import CompileError, ExecutionError, FlowIRError
from flowir.interpreter import Array, Evaluator, first_unsupported
from flowir.ir import Pass
from flowir.ir.dumps import without_weights
from flowir.ir.editing import duplicate
from flowir.ir.passes import name_of
from flowir.ir.queries import fingerprint, walk
from flowir.options import PASS_POINTS, CompileOptions
from flowir.passes.added import AddedPass, added_passes
from flowir.passes.input.checks import GLOBAL_STORE
from flowir.passes.input.precision.lower import LowerPrecision
from flowir.runtime.executable import Executable
from flowir.runtime.names import bind
from flowir.runtime.signature import Signature
from flowir.support.progress import Progress

Outcome = list[tuple[str, Array]] | ExecutionError
"""What calls give, each array with its label, or how one of them fails."""
_MOST_STEPS = 300_000


class WrongPassError(FlowIRError):
    """A pass has changed what a program computes. The message ends with the IR around it."""


@dataclass(frozen=True)
class Trial:
    """How to call a program, and how to tell that two results differ."""

    signature: Signature
    inputs: Sequence[Array]
    seed: int
    difference: Callable[[Array, Array], str | None]


class _TooLong(Exception):
    pass


class _Limited(Evaluator):
    """Gives up on loops that only compiled code gets through in reasonable time."""

    steps = 0

    def run(self, op: ir.Operation) -> None:
        self.steps += 1
        if self.steps > _MOST_STEPS:
            raise _TooLong
        super().run(op)


class PassChecker:
    """Watches a compilation that has not begun.

    IR on tensors is interpreted. Any other runs compiled, which needs FlowIR's later passes but
    leaves out the user's. So each of the user's is told apart, but FlowIR's only on tensors.
    """

    def __init__(self, compilation: Compilation, options: CompileOptions, trial: Trial) -> None:
        self._compilation, self._options, self._trial = compilation, options, trial
        self._source = duplicate(compilation.module.operation)
        passes = options.passes or {}
        self._added = [(at, p) for at in PASS_POINTS for p in added_passes(passes.get(at, ()))]
        self._added_so_far = 0
        self._compiled: dict[int, Outcome | None] = {}
        self._calls = 2 if walk(self._source, GLOBAL_STORE) else 1  # The second sees the state.
        self._may_interpret = True
        self._expected: Outcome | None = None
        self._fingerprint = fingerprint(compilation.module.operation)
        self._text = self._right_text = without_weights(self._source.operation)
        self._suspects: list[str] = []
        """The passes that have changed the IR since it last gave the right results."""
        self.unchecked: list[str] = []
        """The passes that changed the IR before it could run in any way."""

    def executable(self) -> Executable:
        """Compile the program, or raise `WrongPassError`."""
        with self._source.context, ir.Location.unknown():
            self._judge(self._interpreted("input", self._source.operation))
        self._compilation.observers.append(self._after_pass)
        executable = self._compilation.executable()
        self._judge(self._outcome_of(executable), is_compiled=True)
        return executable

    def _after_pass(self, phase: str, step: Pass | str, module: ir.Operation) -> None:
        is_added = isinstance(step, AddedPass)
        self._added_so_far += is_added
        before, self._fingerprint = self._fingerprint, fingerprint(module)
        if self._fingerprint == before:
            return
        outcome = self._interpreted(phase, module)
        if outcome is None and is_added:
            self._judge(self._compiled_with(self._added_so_far - 1), is_compiled=True)
            outcome = self._compiled_with(self._added_so_far)
        self._suspects.append(f"'{name_of(step)}' in the {phase} phase")
        self._text = without_weights(module)
        if isinstance(step, LowerPrecision) and self._options.precision != "f32":
            self._expected, self._suspects = outcome, []  # It was asked to change the results.
        self._judge(outcome)

    def _judge(self, outcome: Outcome | None, is_compiled: bool = False) -> None:
        if outcome is None:
            return
        if self._expected is None:
            self._expected, self.unchecked = outcome, self._suspects
        elif difference := self._difference(outcome, self._expected):
            raise WrongPassError(self._accusation(difference, is_compiled))
        self._suspects, self._right_text = [], self._text

    def _accusation(self, difference: str, is_compiled: bool) -> str:
        culprit = f"pass {self._suspects[0]}" if self._suspects else "code generation"
        if is_compiled and self._suspects:
            culprit += ", or a later one of FlowIR's own,"
        elif len(self._suspects) > 1:
            culprit += f", or one up to {self._suspects[-1]},"
        before, after = (text.decode(errors="replace") for text in (self._right_text, self._text))
        headline = f"{culprit} changes the results: {difference}"
        return f"{headline}\n// ----- IR before -----\n{before}// ----- IR after -----\n{after}"

    def _difference(self, outcome: Outcome, expected: Outcome) -> str | None:
        if isinstance(expected, ExecutionError):
            is_same = isinstance(outcome, ExecutionError)
            return None if is_same else f"the call no longer fails with: {expected}"
        if isinstance(outcome, ExecutionError):
            return f"the call now fails: {outcome}"
        if len(outcome) != len(expected):
            return f"there are {len(outcome)} results, and there were {len(expected)}"
        for (_, actual), (label, wanted) in zip(outcome, expected, strict=True):
            if difference := self._trial.difference(actual, wanted):
                return f"{label}: {difference}"
        return None

    def _interpreted(self, phase: str, module: ir.Operation) -> Outcome | None:
        if not self._may_interpret or phase not in ("input", "flow"):
            return None
        try:
            if first_unsupported(module) is not None:
                if phase != "input":
                    return None
                module = (copy := duplicate(module)).operation
                make_interpretable(copy.operation)
            e, signature, seed = _Limited(module), self._trial.signature, self._trial.seed
            return self._outcome(lambda xs: call(e, signature, *bind(signature, xs, {}, seed=seed)))
        except _TooLong:
            self._may_interpret = False
        except CompileError:
            pass  # The compilation says what it has against this IR, unless a later pass mends it.
        return None

    def _compiled_with(self, count: int) -> Outcome | None:
        """The outcome with only the first `count` of the user's passes."""
        if count not in self._compiled:
            added = self._added[:count]
            passes = {point: [step for at, step in added if at == point] for point, _ in added}
            options = replace(self._options, passes=passes, dump=None, explain=False)
            try:
                executable = Compilation(self._source, options, Progress(np.inf)).executable()
                self._compiled[count] = self._outcome_of(executable)
            except CompileError:
                self._compiled[count] = None  # It needs a later pass, say to lower an op.
        return self._compiled[count]

    def _outcome_of(self, executable: Executable) -> Outcome:
        function = executable[self._trial.signature.name]
        state = {"state": executable.new_state()} if self._calls > 1 else {}

        def run(inputs: tuple[Array, ...]) -> Sequence[Array]:
            results = function(*inputs, seed=self._trial.seed, **state)
            return [results] if len(function.signature.results) == 1 else results or ()

        return self._outcome(run)

    def _outcome(self, run: Callable[[tuple[Any, ...]], Sequence[Array]]) -> Outcome:
        signature, found = self._trial.signature, []
        for note in ("", " in a second call")[: self._calls]:
            inputs = tuple(np.array(array) for array in self._trial.inputs)
            try:
                results = list(zip(signature.results, run(inputs)))
            except ExecutionError as error:
                return error
            buffers = [pair for pair in zip(signature.inputs, inputs) if pair[0].kind == "memref"]
            found += [(value.label + note, array) for value, array in results + buffers]
        return found
