"""Compile the same programs at two commits, and compare the generated code.

A refactor that changes no code needs no benchmark. The programs are `test/cases` and the
benchmark's workloads. Each commit's output is kept in the cache, so only the new side compiles.
"""

import argparse
import filecmp
import io
import os
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

from benchmarks.catalog import GROUPS

ROOT = Path(__file__).resolve().parents[1]
WORKLOADS = [name for group in GROUPS.values() for name in group]
FLAGS = {
    "avx2": ["--emit=asm", "--cpu=x86-64-v3"],
    "host": ["--emit=asm"],
    "neon": ["--emit=asm", "--cpu=aarch64"],
    "cuda": ["--emit=ptx", "--target=cuda"],
}
NATIVE_SOURCES = ["CMakeLists.txt", "cmake", "dialects", "python/native"]
# One process for all programs, since importing the compiler takes longer than most of them.
COMPILE_ALL = """
import sys
from flowir.cli.compile import main
for line in sys.stdin:
    if main(line.rstrip("\\n").split("\\t")):
        sys.exit(f"cannot compile {line}")
"""


def git(*arguments: str) -> bytes:
    return subprocess.check_output(["git", *arguments], cwd=ROOT)


def install(commit: str, folder: Path) -> Path:
    """The folder that holds the package `flowir` as it was at `commit`."""
    tree, site = folder / "tree", folder / "site"
    if site.exists():
        return site
    with tarfile.open(fileobj=io.BytesIO(git("archive", commit))) as archive:
        archive.extractall(tree, filter="data")
    if git("diff", commit, "--", *NATIVE_SOURCES):
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps"]
        subprocess.run([*pip, "--target", site, tree], check=True)
        return site
    package = Path("python", "flowir")
    shutil.copytree(ROOT / package / "_native", tree / package / "_native", dirs_exist_ok=True)
    for generated in (ROOT / package / "dialects").glob("_*_gen.py"):
        shutil.copy(generated, tree / package / "dialects")
    return (tree / "python").rename(site)


def sources(names: list[str], cache: Path) -> list[Path]:
    cases = sorted(ROOT.glob("test/cases/*.mlir")) if "cases" in names else []
    chosen = [each for name in names if name != "cases" for each in GROUPS.get(name, [name])]
    if missing := [name for name in chosen if not (cache / f"{name}.mlir").exists()]:
        export = [sys.executable, ROOT / "tools" / "benchmarks" / "export.py", cache, *missing]
        subprocess.run([*export, "--formats", ".mlir"], check=True)
    for case in cases:  # Code holds the paths of sources, so all checkouts read the same copy.
        shutil.copy(case, cache)
    return [cache / case.name for case in cases] + [cache / f"{name}.mlir" for name in chosen]


def generate(commit: str | None, programs: list[Path], options: argparse.Namespace) -> list[Path]:
    """The code of each program for each machine. No commit means the working tree."""
    if commit is None:
        folder, site = ROOT / "build" / "code", ROOT / "python"
        shutil.rmtree(folder, ignore_errors=True)
    else:
        folder = options.cache / git("rev-parse", commit).decode().strip()
        site = install(commit, folder)
    folder.mkdir(parents=True, exist_ok=True)
    jobs = {
        folder / f"{program.stem}.{machine}.s": [program, "--threads=2", *FLAGS[machine]]
        for program in programs
        for machine in options.machines
    }
    lines = [
        "\t".join(map(str, [*job, "-o", out])) for out, job in jobs.items() if not out.exists()
    ]
    if lines:
        environment = {**os.environ, "PYTHONPATH": str(site)}
        command = [sys.executable, "-c", COMPILE_ALL]
        subprocess.run(command, input="\n".join(lines), text=True, env=environment, check=True)
    return list(jobs)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("old", help="a commit")
    parser.add_argument("new", nargs="?", help="a commit; by default the working tree")
    every = ["cases", *GROUPS]
    parser.add_argument("--programs", nargs="+", choices=[*every, *WORKLOADS], default=every)
    parser.add_argument("--machines", nargs="+", choices=FLAGS, default=list(FLAGS))
    parser.add_argument("--cache", type=Path, default=ROOT / "build" / "benchmarks")
    options = parser.parse_args()
    options.cache = options.cache.absolute()
    options.cache.mkdir(parents=True, exist_ok=True)
    programs = sources(options.programs, options.cache)
    olds, news = (generate(commit, programs, options) for commit in (options.old, options.new))
    different = [pair for pair in zip(olds, news) if not filecmp.cmp(*pair, shallow=False)]
    for old, new in different:
        print(f"differs: diff {old} {new}")
    print(f"{len(olds) - len(different)} same, {len(different)} different")
    return 1 if different else 0


if __name__ == "__main__":
    sys.exit(main())
