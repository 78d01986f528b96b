"""The rules of ONNX's ops. `flowir.frontends.onnx.registry` says how one is written."""

import importlib
import pkgutil


def load() -> None:
    for module in pkgutil.iter_modules(__path__):
        importlib.import_module(f"{__name__}.{module.name}")
