"""Bind the plans of the `blas` back end to OpenBLAS."""

import ctypes
import os
import re
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from flowir.errors import LoadError
from flowir.runtime import native
from flowir.runtime.attachments import Attachment, Bindings
from flowir.runtime.buffers import address_of
from flowir.support.dtypes import numpy_dtype
from flowir.support.native import library_path

_THREADS_VARIABLE = "OPENBLAS_NUM_THREADS"


@cache
def _openblas() -> ctypes.CDLL:
    """OpenBLAS with no threads of its own: ours share out the work."""
    spec = find_spec("scipy_openblas32")
    if spec is None or spec.origin is None:
        raise LoadError("the back end 'blas' needs OpenBLAS: install the extra flowir[blas]")
    path = min(Path(spec.origin).parent.glob("lib/libscipy_openblas*"))
    # It starts its threads as it is loaded, and only the environment can tell it not to.
    previous, os.environ[_THREADS_VARIABLE] = os.environ.get(_THREADS_VARIABLE), "1"
    try:
        library = ctypes.CDLL(str(path))
    finally:
        if previous is None:
            del os.environ[_THREADS_VARIABLE]
        else:
            os.environ[_THREADS_VARIABLE] = previous
    library.scipy_openblas_set_num_threads(1)
    return library


@cache
def _driver() -> ctypes.CDLL:
    """FlowIR's side, which lets no more callers into OpenBLAS than it was built for."""
    describe = _openblas().scipy_openblas_get_config
    describe.restype = ctypes.c_char_p
    limit = re.search(rb"MAX_THREADS=(\d+)", describe())
    driver = ctypes.PyDLL(str(library_path("flowir_blas")))  # The GIL keeps two threads apart.
    driver.flowir_blas_limit(int(limit[1]) if limit else 1)
    return driver


def bind(attachment: Attachment) -> Bindings:
    run = native.address("flowir_blas_run", _driver())
    header = [
        native.address("scipy_cblas_sgemm", _openblas()),
        native.address("scipy_cblas_dgemm", _openblas()),
        native.address("flowir_parallel_for"),
        native.address("flowir_thread_count"),
    ]
    arrays: list[np.ndarray] = []

    def resolve(item: Any) -> int:
        if isinstance(item, int):
            return item
        if isinstance(item, str):
            arrays.append(attachment.blobs[item])
        else:
            arrays.append(np.array([item["fill"]], numpy_dtype(item["type"])))
        return address_of(arrays[-1])

    bindings = Bindings({}, {}, keep=arrays)
    for symbol, plan in attachment.metadata["plans"].items():
        context = np.array([*header, *map(resolve, plan)], np.int64)
        arrays.append(context)
        bindings.symbols[symbol], bindings.contexts[symbol] = run, address_of(context)
    return bindings
