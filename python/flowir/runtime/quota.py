"""The CPU quota of this process's control groups, which does not show in its affinity mask."""

import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath


def quota_cores(proc: Path = Path("/proc/self")) -> int | None:
    """The cores that the tightest quota amounts to, rounded up, or None without one."""
    try:
        folders = list(_group_folders(proc))
    except (OSError, ValueError):
        return None
    return min(filter(None, map(_cores, folders)), default=None)


def _group_folders(proc: Path) -> Iterator[Path]:
    """The folder of each group that may limit the CPU: the process's own, and those around it."""
    groups = {}
    for line in os.fsdecode((proc / "cgroup").read_bytes()).splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or "cpu" in controllers.split(","):
            groups["cgroup" if controllers else "cgroup2"] = PurePosixPath(path)
    for line in os.fsdecode((proc / "mountinfo").read_bytes()).splitlines():
        mount, _, filesystem = line.partition(" - ")
        kind, *_, options = filesystem.split(" ")
        if kind in groups and (kind == "cgroup2" or "cpu" in options.split(",")):
            root, folder = map(_unescaped, mount.split(" ")[3:5])
            # A container's mount starts at its own group, or somewhere that it cannot name.
            group = groups[kind]
            inside = group.relative_to(root) if group.is_relative_to(root) else PurePosixPath()
            yield from (Path(folder, path) for path in (inside, *inside.parents))


def _unescaped(field: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), field)


def _cores(folder: Path) -> int | None:
    for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
        try:
            quota, period = map(int, " ".join((folder / n).read_text() for n in names).split())
        except (OSError, ValueError):  # The other version's files, or "max".
            continue
        return -(-quota // period) if quota > 0 and period > 0 else None
    return None
