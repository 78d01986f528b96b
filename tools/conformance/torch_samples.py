"""A sample of PyTorch's OpInfo as a function of tensors, and how its results are judged."""

import math
import random
from collections.abc import Sequence
from typing import Any

import torch
from harness import Wrong
from torch.utils import _pytree as pytree

# Their values are random or left open, so only shapes and types are compared.
_OPEN_VALUES = """empty empty_like empty_permuted empty_strided new_empty new_empty_strided resize_
resize_as_ bernoulli cauchy exponential geometric log_normal multinomial normal rand_like randint
randint_like randn randn_like uniform""".split()
# Which of several equal elements they point to is left open, so the elements are compared. The
# numbers are the place of `dim` among the other arguments, and its default.
_TIES = {"sort": (0, -1), "argsort": (0, -1), "topk": (1, -1), "kthvalue": (1, -1), "mode": (0, -1)}
_TIES |= {"median": (0, None), "nanmedian": (0, None)}
# Eager mode reads or writes out of bounds for extreme indices, or does not end.
_NO_EXTREMES = """_unsafe_masked_index _unsafe_masked_index_put_accumulate bincount
repeat_interleave nn.functional.one_hot""".split()
# What eager mode gives depends on the order of the elements: a running mean turns an infinity into
# NaN unless it comes last, and rows are sorted by a comparison that NaN breaks.
_NO_INFINITIES = ("var_mean", "std_mean", "native_group_norm", "native_layer_norm")
_NO_NAN = ("unique",)
# Which parts of a spectrum an infinity or a huge number spoils depends on the algorithm.
_FOURIER = ("fft.", "stft", "istft")
_TOLERANCES = {torch.float64: 1e-6, torch.float32: 1e-4, torch.float16: 4e-3, torch.bfloat16: 3e-2}


class Sample:
    def __init__(self, op: Any, sample: Any) -> None:
        self._op = op
        self._leaves, self._structure = pytree.tree_flatten(
            (sample.input, sample.args, sample.kwargs), lambda x: isinstance(x, torch.Size)
        )
        self.tensors = [_real(leaf).detach() for leaf in self._leaves if torch.is_tensor(leaf)]

    def __str__(self) -> str:
        def brief(x: Any) -> Any:
            return f"{x.dtype}{list(x.shape)}".removeprefix("torch.") if torch.is_tensor(x) else x

        return str(self._structure.unflatten(list(map(brief, self._leaves)))).replace("'", "")

    def __call__(self, tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        """The op's results. It works on copies, and complex tensors are pairs outside it."""
        given = iter(tensors)

        def filled(leaf: Any) -> Any:
            if not torch.is_tensor(leaf):
                return leaf
            x = next(given).clone()
            return torch.view_as_complex(x) if leaf.is_complex() else x

        x, args, kwargs = self._structure.unflatten(list(map(filled, self._leaves)))
        results = pytree.tree_leaves(self._op(x, *args, **kwargs))
        if self._op.name in _TIES and not kwargs.get("stable"):
            place, default = _TIES[self._op.name]
            dim = args[place] if place < len(args) else kwargs.get("dim", default)
            if dim is not None and x.ndim:
                results[-1] = _picked(x, dim, results[-1])
        return [
            _real(y) if torch.is_tensor(y) else torch.full([], y) for y in results if y is not None
        ]

    def eager(self, tensors: Sequence[torch.Tensor]) -> tuple[list[torch.Tensor], bool]:
        """The results, and whether their values are fixed."""
        state = torch.get_rng_state()
        results = self(tensors)
        is_random = not torch.equal(state, torch.get_rng_state())
        return results, not is_random and self._op.name not in _OPEN_VALUES

    def extremes(self, chance: random.Random) -> list[torch.Tensor] | None:
        """The tensors, with NaN, infinities or the ends of their range among the data."""
        if not self.tensors or self._op.name in _NO_EXTREMES or self._op.name.startswith(_FOURIER):
            return None
        data = 2 if type(self._op).__name__ == "BinaryUfuncInfo" else 1
        tensors = [self._salted(x, chance) for x in self.tensors[:data]] + self.tensors[data:]
        try:
            self(tensors)
        except (RuntimeError, ValueError, IndexError):
            return None
        return tensors

    def _salted(self, x: torch.Tensor, chance: random.Random) -> torch.Tensor:
        if x.dtype is torch.bool or not x.numel():
            return x
        if x.is_floating_point():
            values = [0.0, -0.0, *[math.nan] * (self._op.name not in _NO_NAN)]
            values += [math.inf, -math.inf] * (self._op.name not in _NO_INFINITIES)
        else:
            limits = torch.iinfo(x.dtype)
            values = [limits.min, limits.max, limits.max - 1, limits.max // 2 + 1, 0]
        flat = x.flatten().clone()
        places = chance.sample(range(len(flat)), min(len(values), (len(flat) + 1) // 2))
        for place, value in zip(places, chance.sample(values, len(values))):
            flat[place] = value
        return flat.reshape(x.shape)

    def check(self, results: Sequence[torch.Tensor], tensors: Sequence[torch.Tensor]) -> None:
        """An element is right if it is near eager mode's, or near what that gives in f64."""
        expected, is_fixed = self.eager(tensors)
        for number, (got, want) in enumerate(zip(results, expected, strict=True)):
            if (got.dtype, got.shape) != (want.dtype, want.shape):
                found = f"{got.dtype}{list(got.shape)}, not {want.dtype}{list(want.shape)}"
                raise Wrong(f"result {number} of {self} is {found}")
            if not is_fixed or (same := _near(got, want)).all():
                continue
            if not (same := same | self._near_exact(got, number, tensors)).all():
                first = f"{got[~same][0].item()} for {want[~same][0].item()}"
                count = f"{(~same).sum()} of {same.numel()} elements differ"
                raise Wrong(f"in result {number} of {self}, {count}, first {first}")

    def _near_exact(self, got: torch.Tensor, number: int, tensors: Sequence[Any]) -> Any:
        try:
            exact = self([x.double() if x.is_floating_point() else x for x in tensors])[number]
        except RuntimeError:
            return False
        return exact.shape == got.shape and _near(got, exact.to(got.dtype))


def _real(x: torch.Tensor) -> torch.Tensor:
    return torch.view_as_real(x.resolve_conj()) if x.is_complex() else x


def _picked(x: torch.Tensor, dim: int, indices: torch.Tensor) -> torch.Tensor:
    return x.gather(dim, indices if indices.ndim == x.ndim else indices.unsqueeze(dim))


def _near(got: torch.Tensor, want: torch.Tensor) -> torch.Tensor:
    """Sums cancel, so a part of the error is relative to the size of a typical element."""
    if not want.is_floating_point():
        return got == want
    tolerance, got, want = _TOLERANCES[want.dtype], got.double(), want.double()
    finite = want[want.isfinite()].abs()
    typical = finite.median().item() if len(finite) else 0.0
    return torch.isclose(got, want, tolerance, tolerance * (typical + 0.1), equal_nan=True)
