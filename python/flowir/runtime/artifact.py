"""A compiled program as data: everything that a `.flowir` file holds."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from flowir.runtime.attachments import Attachment
from flowir.runtime.signature import Signature
from flowir.runtime.state import StateTensor


@dataclass(frozen=True)
class Artifact:
    """Code, weights and descriptions. Nothing in it is tied to a process."""

    architecture: str
    features: list[str]
    """What the CPU must have, by LLVM's names."""
    objects: list[bytes]
    """ELF object files."""
    weights: np.ndarray
    """The bytes of every global. The mutable ones come first."""
    globals: dict[str, int]
    """The offset in `weights` of each global's symbol."""
    mutable_bytes: int
    entries: dict[str, Signature]
    externals: dict[str, str] = field(default_factory=dict)
    """The program's name for each external kernel's symbol."""
    kernels: list[dict[str, Any]] = field(default_factory=list)
    """The name, location, layers, flops and bytes of each kernel, in the order of the profile."""
    report: dict[str, Any] = field(default_factory=dict)
    attachments: list[Attachment] = field(default_factory=list)
    state: list[StateTensor] = field(default_factory=list)
    device: dict[str, Any] | None = None
    """What a GPU target adds: its name under "target", and its kernels under "ptx"."""
