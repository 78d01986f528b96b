"""What kernel generators need to know of a CPU."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from pathlib import Path

from mlir import ir

from flowir.support.dtypes import byte_size

CACHE_LINE = 64
_USUAL_L2_BYTES = 512 * 1024


@cache
def _host_l2_bytes() -> int:
    try:
        size = Path("/sys/devices/system/cpu/cpu0/cache/index2/size").read_text().strip()
        return int(size.removesuffix("K")) * 1024 or _USUAL_L2_BYTES
    except (OSError, ValueError):
        return _USUAL_L2_BYTES


@dataclass(frozen=True)
class Machine:
    vector_bytes: int
    vector_registers: int
    has_fma: bool
    l2_bytes: int
    threads: int

    @staticmethod
    def of(module: ir.Operation) -> Machine:
        """The machine that a module's `flowir.*` attributes describe. AVX2, if they are absent."""
        attributes = module.attributes

        def get(name: str, default: str | int) -> str:
            return str(attributes[name].value if name in attributes else default)

        features = set(get("flowir.cpu_features", "+avx2,+fma").split(","))
        has_fma = "+fma" in features
        if get("flowir.triple", "").startswith(("aarch64", "arm64")):
            vector_bytes, registers, has_fma = 16, 32, True
        elif "+avx512f" in features:
            vector_bytes, registers = 64, 32
        else:
            vector_bytes, registers = (32 if features & {"+avx", "+avx2"} else 16), 16
        threads = int(get("flowir.threads", 1))
        return Machine(vector_bytes, registers, has_fma, _host_l2_bytes(), threads)

    @property
    def lanes(self) -> int:
        """The 32-bit elements in a register."""
        return self.vector_bytes // 4

    @property
    def tile_rows(self) -> int:
        """Six rows of accumulators fill three quarters of the registers."""
        return 6

    def tile_columns(self, element: ir.Type) -> int:
        return self.vector_registers // 8 * self.vector_bytes // max(4, byte_size(element))
