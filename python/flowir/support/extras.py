"""Optional dependencies."""

from importlib.util import find_spec

from flowir.errors import CompileError


class MissingExtraError(CompileError, ImportError):
    """A feature was used without the extra that it needs."""


def require(extra: str, feature: str, *modules: str) -> None:
    """Raise an error that names what to install, unless all of `modules` can be imported."""
    for module in modules:
        if find_spec(module) is None:
            raise MissingExtraError(
                f"{feature} needs the package '{module}': install FlowIR with the extra "
                f"flowir[{extra}]"
            )
