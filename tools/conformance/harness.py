"""Run the cases of an outside suite in forked workers, so that a crash costs only its own case."""

import multiprocessing
import signal
import traceback
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from multiprocessing.connection import Connection
from typing import NamedTuple

import flowir

VERDICTS = ("pass", "refused", "wrong", "crash")
_SECONDS_A_CASE = 120
_CASES_A_WORKER = 200


class Wrong(Exception):
    """A result has another value, shape or type than the reference's."""


class Outcome(NamedTuple):
    name: str
    verdict: str
    detail: str = ""


def outcome_of(name: str, check: Callable[[str], None]) -> Outcome:
    try:
        check(name)
    except Wrong as error:
        return Outcome(name, "wrong", str(error))
    except (flowir.CompileError, flowir.ExecutionError) as error:
        cause = error.__cause__
        if cause is None or isinstance(cause, flowir.FlowIRError):
            return Outcome(name, "refused", str(error))
        return Outcome(name, "crash", "".join(traceback.format_exception(cause, limit=-3)))
    except Exception:
        return Outcome(name, "crash", traceback.format_exc(limit=-3))
    return Outcome(name, "pass")


def _work(names: Sequence[str], check: Callable[[str], None], pipe: Connection) -> None:
    for name in names:
        signal.alarm(_SECONDS_A_CASE)
        pipe.send(outcome_of(name, check))


def run_forked(names: Sequence[str], check: Callable[[str], None]) -> Iterator[Outcome]:
    """The outcome of `check(name)` for each name, in order."""
    context, done = multiprocessing.get_context("fork"), 0
    while done < len(names):
        batch = names[done : done + _CASES_A_WORKER]
        results, pipe = context.Pipe(duplex=False)
        worker = context.Process(target=_work, args=(batch, check, pipe))
        worker.start()
        pipe.close()
        for name in batch:
            done += 1
            try:
                yield results.recv()
            except EOFError:
                worker.join()
                yield Outcome(name, "crash", f"the process ended with status {worker.exitcode}")
                break
        worker.join()


def shares(outcomes: Sequence[Outcome]) -> str:
    counts = Counter(outcome.verdict for outcome in outcomes)
    total = max(len(outcomes), 1)
    parts = (f"{verdict} {counts[verdict]} ({counts[verdict] / total:.1%})" for verdict in VERDICTS)
    return f"{len(outcomes)} cases: {', '.join(parts)}"
