"""One process for each engine, stopped while another is timed, so that no idle thread spins."""

import multiprocessing
import os
import signal
import time
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np
from engines import LOADERS, Call, Facts

TOLERANCE = 1e-4


def relative_error(actual: Any, expected: np.ndarray) -> float:
    """The largest error over the largest value. Integers are either right or infinitely wrong."""
    actual = np.asarray(actual)
    if actual.shape != expected.shape or actual.dtype != expected.dtype:
        return float("inf")
    if expected.dtype.kind != "f":
        return 0.0 if np.array_equal(actual, expected) else float("inf")
    return float(np.abs(actual - expected).max() / np.abs(expected).max())


class _Engine:
    """The side that lives in the child process."""

    call: Call | None = None

    def __init__(self, name: str) -> None:
        self.name = name

    def load(self, stem: Path, threads: int) -> Facts:
        self.call = None
        arrays = dict(np.load(f"{stem}.npz"))
        self.expected = arrays.pop("out0")
        self.inputs = [arrays[f"in{number}"] for number in range(len(arrays))]
        self.call, facts = LOADERS[self.name](stem, self.inputs, threads)
        return facts

    def measure(self, seconds: float) -> tuple[list[float], float]:
        """The time of each call for about `seconds`, and the error of the last result."""
        assert self.call is not None
        self.call()  # Wakes the threads, and takes the caches back from the engine before.
        times: list[float] = []
        while sum(times) < seconds:
            result = None
            start = time.perf_counter()
            result = self.call()
            times.append(time.perf_counter() - start)
        return times, relative_error(result, self.expected)

    def results(self, count: int) -> np.ndarray:
        """For as many seeded shuffles of the first input, which stays shuffled."""
        assert self.call is not None
        random, results = np.random.default_rng(0), []
        for _ in range(count):
            random.shuffle(self.inputs[0].reshape(-1))
            results.append(np.array(self.call()))
        return np.stack(results)


def _serve(name: str, connection: Connection) -> None:
    engine = _Engine(name)
    while True:
        method, arguments = connection.recv()
        try:
            connection.send(getattr(engine, method)(*arguments))
        except Exception as error:  # One engine's failure is a cell of the table.
            connection.send(RuntimeError(f"{type(error).__name__}: {str(error)[:400]}"))


class Worker:
    def __init__(self, name: str) -> None:
        self.name = name
        self._start()

    def _start(self) -> None:
        spawn = multiprocessing.get_context("spawn")
        self._connection, theirs = spawn.Pipe()
        self._process = spawn.Process(target=_serve, args=(self.name, theirs))
        self._process.start()
        theirs.close()
        self._signal(signal.SIGSTOP)

    def _signal(self, number: int) -> None:
        assert self._process.pid is not None
        os.kill(self._process.pid, number)

    def ask(self, method: str, *arguments: object) -> Any:
        """Call a method of the engine. Its failure or its crash is a RuntimeError."""
        self._signal(signal.SIGCONT)
        try:
            self._connection.send((method, arguments))
            answer = self._connection.recv()
        except (EOFError, OSError):
            self.close()
            self._start()
            raise RuntimeError("the process crashed") from None
        self._signal(signal.SIGSTOP)
        if isinstance(answer, RuntimeError):
            raise answer
        return answer

    def close(self) -> None:
        self._process.kill()
        self._process.join()
