"""A folder of artifacts that processes share without locks: a file appears whole, or not at all."""

import json
import os
import re
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from flowir.cache.digests import digest, file_digest
from flowir.errors import LoadError
from flowir.runtime.artifact import Artifact
from flowir.runtime.container import encode, read_artifact
from flowir.runtime.files import atomic_write

MOST_BYTES = 8 << 30
_ENTRY = re.compile(r"[0-9a-f]{64}\.(flowir|json)")
_ABANDONED = re.compile(r"\.flowir-[0-9a-f]+\.partial")
_LONGEST_WRITE_SECONDS = 24 * 3600


def default_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "flowir")


class Folder:
    """`KEY.json` lists the other files that a source names. Their contents complete the key."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def _entry(self, key: str, files: Iterable[str]) -> Path:
        return self.path / f"{digest(key, [(name, file_digest(name)) for name in files])}.flowir"

    def load(self, key: str) -> Artifact | None:
        """None if there is no entry, or if it is damaged."""
        listing = self.path / f"{key}.json"
        try:
            entry = self._entry(key, map(str, json.loads(listing.read_bytes())))
            artifact = read_artifact(entry)
        except (OSError, ValueError, TypeError, LoadError):
            return None
        now = time.time_ns()  # The file system's own clock would tie with a recent store.
        with suppress(OSError):  # A folder that is read-only still serves.
            for used in (listing, entry):
                os.utime(used, ns=(now, now))
        return artifact

    def prepare(self, key: str, files: list[str]) -> Path:
        """Record the files, and give the path for the artifact that was made from them."""
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        with atomic_write(self.path / f"{key}.json") as file:
            file.write(json.dumps(files).encode())
        return self._entry(key, files)

    def store(self, entry: Path, artifact: Artifact) -> None:
        pieces = encode(artifact)
        if (size := sum(map(len, pieces))) <= MOST_BYTES:
            self._shrink_to(MOST_BYTES - size)
            with atomic_write(entry) as file:
                file.writelines(pieces)

    def _shrink_to(self, room: int) -> None:
        """Remove the entries that were used longest ago, and nothing that is not an entry."""
        entries = []
        for path in self.path.iterdir():
            with suppress(FileNotFoundError):  # Another process is at the same work.
                status = path.stat()
                if _ENTRY.fullmatch(path.name):
                    entries.append((status.st_mtime_ns, status.st_size, path))
                elif _ABANDONED.fullmatch(path.name):
                    if time.time() - status.st_mtime > _LONGEST_WRITE_SECONDS:
                        path.unlink()
        for _, size, path in sorted(entries, reverse=True):
            room -= size
            if room < 0:
                path.unlink(missing_ok=True)
