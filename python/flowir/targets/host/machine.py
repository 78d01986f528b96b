"""The CPU that code is generated for."""

from dataclasses import dataclass

from mlir import ir

from flowir.runtime.cpu import host_architecture, host_features
from flowir.targets.host.llvm_api import host_cpu_name

_V1 = ("sse", "sse2")
_V2 = (*_V1, "sse3", "ssse3", "sse4.1", "sse4.2", "popcnt", "cx16")
_V3 = (*_V2, "avx", "avx2", "fma", "f16c", "bmi", "bmi2", "lzcnt", "movbe")
_V4 = (*_V3, "avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl")
_ARMV8 = ("fp-armv8", "neon")
_ARMV8_2 = (*_ARMV8, "fullfp16", "dotprod")

_CPUS = {
    name: (architecture, features)
    for architecture, features, names in [
        ("x86_64", _V1, "x86-64"),
        ("x86_64", _V2, "x86-64-v2"),
        ("x86_64", _V3, "x86-64-v3 haswell broadwell skylake alderlake znver1 znver2 znver3"),
        ("x86_64", _V4, "x86-64-v4 skylake-avx512 cascadelake icelake-server sapphirerapids"),
        ("x86_64", _V4, "znver4 znver5"),
        ("aarch64", _ARMV8, "aarch64 cortex-a53 cortex-a72"),
        ("aarch64", _ARMV8_2, "cortex-a76 neoverse-n1 neoverse-n2 neoverse-v1 neoverse-v2"),
    ]
    for name in names.split()
}


@dataclass(frozen=True)
class Machine:
    """Code uses exactly `features`, which an artifact records; `cpu` only guides scheduling."""

    architecture: str
    cpu: str
    features: tuple[str, ...]

    @staticmethod
    def named(cpu: str | None) -> "Machine":
        """The machine that a `cpu` option names. None and "host" are this one."""
        if cpu in (None, "host"):
            return Machine(host_architecture(), host_cpu_name(), host_features())
        if cpu not in _CPUS:
            raise ValueError(f"cpu must be 'host' or one of {', '.join(_CPUS)}, not {cpu!r}")
        architecture, features = _CPUS[cpu]
        return Machine(architecture, "generic" if cpu == "aarch64" else cpu, features)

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

    def record(self, module: ir.Operation) -> None:
        """Put this machine in the module's attributes, where kernel generators read it."""
        module.attributes["flowir.triple"] = ir.StringAttr.get(self.triple)
        module.attributes["flowir.cpu"] = ir.StringAttr.get(self.cpu)
        module.attributes["flowir.cpu_features"] = ir.StringAttr.get(self.feature_string)

    @staticmethod
    def of(module: ir.Operation) -> "Machine":
        """The machine that was recorded in a module, or else this one."""
        attributes = module.attributes
        if not all(f"flowir.{name}" in attributes for name in ("triple", "cpu", "cpu_features")):
            return Machine.named(None)
        features = attributes["flowir.cpu_features"].value.split(",")
        return Machine(
            attributes["flowir.triple"].value.partition("-")[0],
            attributes["flowir.cpu"].value,
            tuple(name[1:] for name in features if name.startswith("+")),
        )
