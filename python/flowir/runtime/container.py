"""The `.flowir` file format. docs/artifacts.md describes it."""

import json
import mmap
import os
import stat
import struct
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from flowir.errors import LoadError
from flowir.runtime.artifact import Artifact
from flowir.runtime.attachments import Attachment
from flowir.runtime.buffers import ALIGNMENT, HUGE_PAGE, prefer_huge_pages, zeroed_pages
from flowir.runtime.native import FAIL_WITH
from flowir.runtime.signature import Signature
from flowir.runtime.state import StateTensor

MAGIC = b"\x89FLOWIR\n"
VERSION = 2
_HEAD = struct.Struct("<8sII")  # Magic, version, and the CRC-32 of all that follows.
_SIZES = struct.Struct("<QQQ")  # Bytes in the file, bytes of JSON, and where the data starts.
_HEADER_BYTES = _HEAD.size + _SIZES.size


def encode(artifact: Artifact) -> list[Any]:
    """The file's bytes, in pieces, so that the weights need no copy."""
    for attachment in artifact.attachments:
        if not isinstance(attachment.loader, str):
            raise ValueError(
                f"this executable cannot be saved or pickled: the '{attachment.name}' back end "
                "calls Python objects of this process"
            )
    data: list[Any] = []
    end = 0

    def add(section: bytes | np.ndarray) -> list[int]:
        nonlocal end
        start = end + -end % ALIGNMENT
        data.extend([bytes(start - end), section])
        end = start + len(section)
        return [start, len(section)]

    stored: dict[str, tuple[np.ndarray, list[int]]] = {}

    def add_blob(name: str, blob: np.ndarray) -> list[int]:
        # Back ends that share a constant know it by the same name.
        if name not in stored or not np.array_equal(stored[name][0], blob):
            stored[name] = blob, add(blob)
        return stored[name][1]

    metadata = vars(artifact) | {
        "weights": add(artifact.weights),
        "objects": [add(code) for code in artifact.objects],
        "entries": {name: entry.to_json() for name, entry in artifact.entries.items()},
        "attachments": [
            vars(item) | {"blobs": {name: add_blob(name, b) for name, b in item.blobs.items()}}
            for item in artifact.attachments
        ],
    }
    if metadata.pop("state"):  # A reader of version 1 refuses the key, even if it is empty.
        metadata["state"] = list(map(vars, artifact.state))
    text = json.dumps(metadata, separators=(",", ":")).encode()
    # A file's pages can only be mapped as huge ones where their offset is aligned like them.
    alignment = HUGE_PAGE if artifact.weights.size >= 16 * HUGE_PAGE else ALIGNMENT
    padding = bytes(-(_HEADER_BYTES + len(text)) % alignment)
    start = _HEADER_BYTES + len(text) + len(padding)
    pieces = [_SIZES.pack(start + end, len(text), start), text, padding, *data]
    checksum = 0
    for piece in pieces:
        checksum = zlib.crc32(piece, checksum)
    return [_HEAD.pack(MAGIC, _version_of(artifact), checksum), *pieces]


def _version_of(artifact: Artifact) -> int:
    """The oldest version that holds `artifact`, so that older readers load what they can."""
    if artifact.state or any(FAIL_WITH.encode() in code for code in artifact.objects):
        return 2
    return max(entry.format_version for entry in artifact.entries.values())


def decode(data: np.ndarray, name: str) -> Artifact:
    """The artifact in aligned bytes, which it goes on referring to. `name` is for errors."""
    header = data[:_HEADER_BYTES].tobytes()
    if not header or not MAGIC.startswith(header[: len(MAGIC)]):
        raise LoadError(f"{name} is not a FlowIR artifact")
    if len(header) < _HEADER_BYTES:
        raise LoadError(f"{name} is truncated: it ends inside its header")
    _, version, checksum = _HEAD.unpack_from(header)
    size, text_bytes, start = _SIZES.unpack_from(header, _HEAD.size)
    if version > VERSION:
        raise LoadError(
            f"{name} has format version {version}, which is newer than version {VERSION} "
            "that this FlowIR reads: upgrade FlowIR, or compile the program again"
        )
    if data.size < size:
        raise LoadError(f"{name} is truncated: it has {data.size} of its {size} bytes")
    if version < 1 or data.size != size or zlib.crc32(data[_HEAD.size :].data) != checksum:
        raise LoadError(f"{name} is damaged: its checksum does not match")
    try:
        metadata = json.loads(data[_HEADER_BYTES : _HEADER_BYTES + text_bytes].tobytes())
        return _artifact_from(metadata, data[start:])
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise LoadError(f"{name} is damaged: its metadata is invalid ({error!r})") from None


def _artifact_from(metadata: dict[str, Any], data: np.ndarray) -> Artifact:
    def section(place: list[int]) -> np.ndarray:
        start, size = place
        if not 0 <= start <= start + size <= data.size:
            raise ValueError("a section lies outside the file")
        return data[start : start + size]

    def attachments() -> Iterator[Attachment]:
        for item in metadata["attachments"]:
            blobs = {name: section(place) for name, place in item["blobs"].items()}
            yield Attachment(**item | {"blobs": blobs})

    decoded: dict[str, Any] = {
        "weights": section(metadata["weights"]),
        "objects": [section(place).tobytes() for place in metadata["objects"]],
        "entries": {name: Signature.from_json(e) for name, e in metadata["entries"].items()},
        "attachments": list(attachments()),
        "state": [StateTensor(**item) for item in metadata.get("state", ())],
    }
    return Artifact(**metadata | decoded)


def read_artifact(path: str | os.PathLike[str]) -> Artifact:
    """Map a file, so that processes which load the same one share its weights."""
    name = os.fsdecode(path)
    try:
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode) or not status.st_size:
            kind = "empty" if stat.S_ISREG(status.st_mode) else "not a regular file"
            raise LoadError(f"{name} is not a FlowIR artifact: it is {kind}")
        with open(path, "rb") as file:
            pages = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    except OSError as error:
        raise LoadError(f"cannot read {name}: {error.strerror}") from error
    prefer_huge_pages(pages)
    return decode(np.frombuffer(pages, np.uint8), name)


def artifact_from_bytes(data: bytes, name: str = "the pickled executable") -> Artifact:
    """Decode a copy of `data`, which need not be aligned."""
    aligned = zeroed_pages(len(data))
    aligned[:] = np.frombuffer(data, np.uint8)
    aligned.flags.writeable = False
    return decode(aligned, name)
