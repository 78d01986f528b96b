"""Measure `flowir.memory.plan`: arena size over the lower bound, and CPU time.

A problem is a CSV file in MiniMalloc's format, with the columns id, lower, upper and size.
"""

import argparse
import csv
import random
import time
from collections.abc import Iterator
from pathlib import Path

from flowir.memory import lower_bound, plan
from flowir.memory.check import check_plan

Buffers = list[tuple[int, int, int]]


def read_problem(path: Path) -> Buffers:
    with path.open(newline="") as file:
        return [(int(r["lower"]), int(r["upper"]), int(r["size"])) for r in csv.DictReader(file)]


def tiled_problem(seed: int, count: int, *, lanes: int = 24, gaps: float = 0.05) -> Buffers:
    """A tight problem that fits in 1 MiB: a tiling of the arena, with a few tiles left out.

    At each step a few neighbours end, and their bytes are cut anew. Large tiles end sooner.
    """
    rng = random.Random(seed)

    def cut(size: int, pieces: int, step: int) -> list[tuple[int, int]]:
        sizes = [size]
        while len(sizes) < min(pieces, size):
            whole = sizes.pop(at := sizes.index(max(sizes)))
            part = max(1, int(whole * rng.random() ** 2 / 2))
            sizes[at:at] = [part, whole - part]
        rng.shuffle(sizes)
        return [(step, size) for size in sizes]

    column, buffers, step = cut(1024, lanes, 0), [], 0
    while len(buffers) + len(column) < count:
        step += 1
        width = rng.randint(1, 4)
        [centre] = rng.choices(range(len(column)), [size for _, size in column])
        low = max(centre - rng.randrange(width), 0)
        ending = column[low : low + width]
        buffers += [(start, step, size) for start, size in ending]
        pieces = max(1, len(ending) + rng.choice((-1, 0, 1) if len(column) >= lanes else (0, 1, 2)))
        column[low : low + width] = cut(sum(size for _, size in ending), pieces, step)
    buffers += [(start, step + 1, size) for start, size in column]
    rng.shuffle(buffers)
    return [(start, end, size * 1024) for start, end, size in buffers if rng.random() >= gaps]


def random_problem(seed: int, count: int, longest: int) -> Buffers:
    rng = random.Random(seed)
    starts = (rng.randrange(count) for _ in range(count))
    return [(start, start + rng.randint(1, longest), rng.randint(1, 1 << 20)) for start in starts]


def hard_problems(folder: Path | None, generated: int) -> Iterator[tuple[str, Buffers]]:
    for path in sorted(folder.glob("*.csv")) if folder else ():
        buffers = read_problem(path)
        yield path.stem, buffers
        # The same difficulty, but every tie is broken the other way.
        yield f"{path.stem} backwards", [(-end, -start, size) for start, end, size in buffers[::-1]]
    for seed in range(generated):
        yield (
            f"tiled {seed}",
            tiled_problem(seed, 150 + 60 * (seed % 6), lanes=(16, 24, 32, 40)[seed % 4]),
        )


def measure(buffers: Buffers, effort: str) -> str:
    start = time.process_time()
    offsets = plan(buffers, effort=effort)
    seconds = time.process_time() - start
    check_plan(buffers, offsets)
    height = max(offset + size for offset, (_, _, size) in zip(offsets, buffers, strict=True))
    return f"{height / lower_bound(buffers):.3f} in {seconds:.2f} s"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, help="a folder of CSV problems")
    parser.add_argument("--generated", type=int, default=6, help="how many hard problems to make")
    options = parser.parse_args()
    if options.folder and not any(options.folder.glob("*.csv")):
        parser.error(f"{options.folder} holds no CSV files")

    print("| problem | buffers | fast | best |\n| --- | --- | --- | --- |")
    for name, buffers in hard_problems(options.folder, options.generated):
        results = " | ".join(measure(buffers, effort) for effort in ("fast", "best"))
        print(f"| {name} | {len(buffers)} | {results} |", flush=True)
    for longest in (20, 500, 10_000):
        result = measure(random_problem(0, 10_000, longest), "fast")
        print(f"| random, lifetimes up to {longest} | 10000 | {result} | |", flush=True)


if __name__ == "__main__":
    main()
