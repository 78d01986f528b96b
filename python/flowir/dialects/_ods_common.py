"""Upstream's helpers, under the name by which the generated op classes import them."""

from typing import Any

from mlir.dialects import _ods_common

import flowir.ir.context  # noqa: F401  (registers the dialects that the op classes belong to)


def __getattr__(name: str) -> Any:
    return getattr(_ods_common, name)
