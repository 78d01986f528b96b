"""The short way through a call that has the same types and shapes as the one before."""

from typing import Any

import numpy as np

from flowir.runtime.arguments import is_dense
from flowir.runtime.buffers import address_of, new_array
from flowir.runtime.signature import Signature

Shape = tuple[int, ...]


class Repeat:
    """Only for dense tensors in and out-params out. All else takes the way that explains errors."""

    def __init__(self, signature: Signature, shapes: list[Any]) -> None:
        """`shapes` are those of the arguments and then of the results."""
        self._words: list[int] = []
        places = []
        for value, shape in zip([*signature.arguments, *signature.results], shapes, strict=True):
            places.append((len(self._words), shape, value.dtype, value.byte_size(shape)))
            self._words += [0, *shape]
        count = len(signature.arguments)
        self._arguments, self._results = places[:count], places[count:]

    @staticmethod
    def suits(signature: Signature) -> bool:
        takes_tensors = all(value.kind == "tensor" for value in signature.arguments)
        return takes_tensors and all(value.out_param for value in signature.results)

    def prepare(self, args: tuple[Any, ...], out: Any) -> tuple[list[int], list[Any]] | None:
        """The words and the results of the call, or None if it differs."""
        words = self._words.copy()
        for array, (at, shape, dtype, _) in zip(args, self._arguments):
            if not _is_like(array, shape, dtype):
                return None
            words[at] = address_of(array)
        if out is not None:
            return (words, [out]) if self._takes(out, words) else None
        results = []
        for at, shape, dtype, size in self._results:
            results.append(array := new_array(shape, dtype, size))
            words[at] = address_of(array)
        return words, results

    def _takes(self, out: Any, words: list[int]) -> bool:
        if len(self._results) != 1:
            return False
        at, shape, dtype, size = self._results[0]
        if not (_is_like(out, shape, dtype) and out.flags.writeable):
            return False
        start = words[at] = address_of(out)
        for other, _, _, other_size in self._arguments:
            if start - other_size < words[other] < start + size:
                return False
        return True


def _is_like(array: Any, shape: Shape, dtype: np.dtype) -> bool:
    is_same = type(array) is np.ndarray and array.dtype is dtype and array.shape == shape
    return is_same and is_dense(array)
