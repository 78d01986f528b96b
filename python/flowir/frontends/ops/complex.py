"""Complex tensors, as pairs of real ones. They exist only inside a function."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from flowir.frontends.ops.dtypes import DType
from flowir.frontends.ops.movement import select, stack
from flowir.frontends.ops.sizes import Shape
from flowir.frontends.ops.tensors import Tensor, full


@dataclass(frozen=True, eq=False)
class Complex:
    real: Tensor
    imag: Tensor

    @staticmethod
    def of(x: Complex | Tensor) -> Complex:
        return x if isinstance(x, Complex) else Complex(x, full(x.shape, 0, x.dtype))

    @staticmethod
    def from_pairs(x: Tensor) -> Complex:
        """From a tensor whose last axis holds the two parts."""
        return Complex(select(x, -1, 0), select(x, -1, 1))

    def pairs(self) -> Tensor:
        return stack([self.real, self.imag], -1)

    @property
    def shape(self) -> Shape:
        return self.real.shape

    @property
    def rank(self) -> int:
        return self.real.rank

    def each(self, operation: Callable[[Tensor], Tensor]) -> Complex:
        """Apply a linear operation, such as a reshape or a sum, to both parts."""
        return Complex(operation(self.real), operation(self.imag))

    def to(self, dtype: DType) -> Complex:
        """With parts of `dtype`."""
        return self.each(lambda part: part.to(dtype))

    def conjugate(self) -> Complex:
        return Complex(self.real, -self.imag)
