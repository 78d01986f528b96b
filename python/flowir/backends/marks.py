"""The attributes that mark functions for back ends."""

from mlir import ir

from flowir.ir import error_at

CODEGEN = "flow.codegen"
"""On a function: the back end that compiles it."""
SYMBOL = "flow.symbol"
"""On such a function: what the back end exports it as. The default is the function's name."""
COMPOSITE = "flow.composite"
"""On a private function: `backend.pattern`, the pattern whose match it holds."""
EXTERNAL = "flow.external"


def mark(function: ir.Operation, key: str) -> str | None:
    if key not in function.attributes:
        return None
    attribute = function.attributes[key]
    if not isinstance(attribute, ir.StringAttr) or not attribute.value:
        raise error_at(function, f"'{key}' must be a string that is not empty")
    return attribute.value
