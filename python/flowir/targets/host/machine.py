"""The CPU that code is generated for. `Configure` records it, and later passes read the record."""

from __future__ import annotations

from dataclasses import dataclass

from mlir import ir

from flowir.ir import error_at
from flowir.runtime.cpu import host_architecture, host_features, host_l2_bytes, thread_count
from flowir.targets.host.llvm_api import host_cpu_name

CACHE_LINE = 64

_V1 = ("sse", "sse2")
_V2 = (*_V1, "sse3", "ssse3", "sse4.1", "sse4.2", "popcnt", "cx16")
_V3 = (*_V2, "avx", "avx2", "fma", "f16c", "bmi", "bmi2", "lzcnt", "movbe")
_V4 = (*_V3, "avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl")
_VNNI = (*_V4, "avx512vnni")
_BF16 = (*_VNNI, "avx512vbmi", "avx512bf16")
_ARMV8 = ("fp-armv8", "neon")
_ARMV8_2 = (*_ARMV8, "fullfp16", "dotprod")

_CPUS = {
    name: (architecture, features, l2_kib * 1024)
    for architecture, features, l2_kib, names in [
        ("x86_64", _V1, 512, "x86-64"),
        ("x86_64", _V2, 512, "x86-64-v2"),
        ("x86_64", _V3, 512, "x86-64-v3 znver1 znver2 znver3"),
        ("x86_64", _V3, 256, "haswell broadwell skylake"),
        ("x86_64", (*_V3, "avxvnni"), 1280, "alderlake"),
        ("x86_64", _V4, 1024, "x86-64-v4 skylake-avx512"),
        ("x86_64", _VNNI, 1024, "cascadelake"),
        ("x86_64", (*_VNNI, "avx512vbmi"), 1280, "icelake-server"),
        ("x86_64", _BF16, 1024, "znver4"),
        ("x86_64", (*_BF16, "avxvnni"), 1024, "znver5"),
        ("x86_64", (*_BF16, "avxvnni", "avx512fp16"), 2048, "sapphirerapids"),
        ("aarch64", _ARMV8, 512, "aarch64 cortex-a53 cortex-a72"),
        ("aarch64", _ARMV8_2, 512, "cortex-a76"),
        ("aarch64", _ARMV8_2, 1024, "neoverse-n1 neoverse-n2 neoverse-v1 neoverse-v2"),
    ]
    for name in names.split()
}
_USUAL_CPU = "x86-64-v3"
_USUAL_THREADS = 8


def planned_threads(cpu: str | None, threads: int | None) -> int:
    """The workers to plan for. This machine's cores say nothing of another CPU's."""
    return thread_count(_USUAL_THREADS if threads is None and cpu in _CPUS else threads)


def _usual_l2_bytes(cpu: str) -> int:
    return _CPUS.get(cpu, _CPUS[_USUAL_CPU])[2]


@dataclass(frozen=True)
class Machine:
    """Code uses exactly `features`, which an artifact records; `cpu` only guides scheduling."""

    architecture: str
    cpu: str
    features: tuple[str, ...]
    l2_bytes: int
    threads: int = 1

    @staticmethod
    def named(cpu: str | None) -> Machine:
        """The machine that a `cpu` option names. None and "host" are this one."""
        if cpu in (None, "host"):
            name = host_cpu_name()
            l2_bytes = host_l2_bytes() or _usual_l2_bytes(name)
            return Machine(host_architecture(), name, host_features(), l2_bytes)
        if cpu not in _CPUS:
            raise ValueError(f"cpu must be 'host' or one of {', '.join(_CPUS)}, not {cpu!r}")
        architecture, features, l2_bytes = _CPUS[cpu]
        return Machine(architecture, "generic" if cpu == "aarch64" else cpu, features, l2_bytes)

    @staticmethod
    def of(module: ir.Operation) -> Machine:
        """The machine that a module records. What is absent is as for one thread of AVX2."""
        attributes, usual = module.attributes, Machine.named(_USUAL_CPU)

        def text(name: str, default: str) -> str:
            return str(attributes[name].value) if name in attributes else default

        def count(name: str, default: int) -> int:
            if name not in attributes:
                return default
            if not isinstance(attributes[name], ir.IntegerAttr) or attributes[name].value < 1:
                raise error_at(module, f"{name} must be a positive integer, not {attributes[name]}")
            return int(attributes[name].value)

        cpu = text("flowir.cpu", usual.cpu)
        features = text("flowir.cpu_features", usual.feature_string).split(",")
        return Machine(
            text("flowir.triple", usual.triple).partition("-")[0],
            cpu,
            tuple(name[1:] for name in features if name.startswith("+")),
            count("flowir.l2_bytes", _usual_l2_bytes(cpu)),
            count("flowir.threads", 1),
        )

    @staticmethod
    def chosen(module: ir.Operation, cpu: str | None = None) -> Machine:
        """The machine that `cpu` names, or else the module's, or else this one."""
        names = ("flowir.triple", "flowir.cpu", "flowir.cpu_features")
        is_recorded = all(name in module.attributes for name in names)
        return Machine.of(module) if cpu is None and is_recorded else Machine.named(cpu)

    @property
    def triple(self) -> str:
        return f"{self.architecture}-unknown-linux-gnu"

    @property
    def baseline(self) -> str:
        """LLVM's name for a CPU of this architecture that implies no optional feature."""
        return "x86-64" if self.architecture == "x86_64" else "generic"

    @property
    def feature_string(self) -> str:
        return ",".join(f"+{name}" for name in self.features)

    @property
    def vector_bytes(self) -> int:
        if "avx512f" in self.features:
            return 64
        return 32 if {"avx", "avx2"} & set(self.features) else 16

    @property
    def vector_registers(self) -> int:
        return 32 if self.architecture == "aarch64" or "avx512f" in self.features else 16

    @property
    def has_fma(self) -> bool:
        return self.architecture == "aarch64" or "fma" in self.features

    @property
    def lanes(self) -> int:
        """The 32-bit elements in a register."""
        return self.vector_bytes // 4

    def record(self, module: ir.Operation) -> None:
        integer = ir.IntegerType.get_signless(64)
        module.attributes["flowir.triple"] = ir.StringAttr.get(self.triple)
        module.attributes["flowir.cpu"] = ir.StringAttr.get(self.cpu)
        module.attributes["flowir.cpu_features"] = ir.StringAttr.get(self.feature_string)
        module.attributes["flowir.l2_bytes"] = ir.IntegerAttr.get(integer, self.l2_bytes)
        module.attributes["flowir.threads"] = ir.IntegerAttr.get(integer, self.threads)
