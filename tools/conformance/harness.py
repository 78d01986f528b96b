"""Run the cases of an outside suite in forked workers, so that a crash costs only its own case."""

import argparse
import fnmatch
import multiprocessing
import random
import signal
import traceback
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NamedTuple

import flowir
from flowir.errors import FlowIRError
from flowir.options import TARGETS

CACHE = Path(__file__).parents[2] / "build" / "conformance"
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
        if cause is None or isinstance(cause, FlowIRError):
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


def command_line(description: str | None, example: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("patterns", nargs="*", default=["*"], help=f"such as '{example}'")
    parser.add_argument("--sample", type=int, help="run only this many, chosen with --seed")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--failed", action="store_true", help="skip what passed when it last ran")
    parser.add_argument("--target", choices=TARGETS, default="cpu")
    return parser


def chosen(names: Iterable[str], arguments: argparse.Namespace) -> list[str]:
    """Those that match a pattern, or a sample of them."""
    found = [n for n in names if any(fnmatch.fnmatch(n, each) for each in arguments.patterns)]
    if arguments.sample:
        return random.Random(arguments.seed).sample(found, min(arguments.sample, len(found)))
    return found


class Record:
    """The outcomes of this run, and on disk the cases that passed when they last ran."""

    def __init__(self, suite: str, target: str = "cpu") -> None:
        suite += f"-{target}" * (target != "cpu")
        self._path = CACHE / f"{suite}-passed.txt"
        self.passed = set(self._path.read_text().split()) if self._path.exists() else set()
        self.outcomes: list[Outcome] = []

    def add(self, outcome: Outcome) -> None:
        self.outcomes.append(outcome)
        if outcome.verdict == "pass":
            self.passed.add(outcome.name)
        else:
            self.passed.discard(outcome.name)
            print(f"{outcome.verdict:8}{outcome.name}: {outcome.detail}", flush=True)
        CACHE.mkdir(parents=True, exist_ok=True)
        self._path.write_text("\n".join(self.passed))

    @property
    def exit_status(self) -> int:
        return int(any(outcome.verdict in ("wrong", "crash") for outcome in self.outcomes))
