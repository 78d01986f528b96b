"""Complex values, which are pairs of real tensors."""

from collections.abc import Callable
from typing import Any

from flowir.frontends import ops
from flowir.frontends.ops import Complex, Scalar, Tensor
from flowir.frontends.torch.registry import (
    active_call,
    aten,
    complex_rule,
    named,
    result_dtype,
    result_shape,
    rule,
)
from flowir.frontends.torch.rules import creation, elementwise, products


def _part(x: Any, is_real: bool) -> Any:
    if isinstance(x, list | tuple):
        return [_part(each, is_real) for each in x]
    if isinstance(x, Complex | complex):
        return x.real if is_real else x.imag
    if is_real or x is None:
        return x
    return ops.full(x.shape, 0, x.dtype) if isinstance(x, Tensor) else 0


def _by_parts(*data: int) -> Callable[..., Any]:
    """For an operator that is linear in its arguments at these places."""

    def build(*arguments: Any, **options: Any) -> Any:
        others = [x for place, x in enumerate(arguments) if place not in data]
        real_rule = rule.find(active_call.get().operator)
        if not real_rule or any(
            isinstance(x, Complex | complex) for x in [*others, *options.values()]
        ):
            return NotImplemented

        def part(is_real: bool) -> Any:
            given = (_part(x, is_real) if n in data else x for n, x in enumerate(arguments))
            return real_rule(*given, **options)

        real, imag = part(True), part(False)
        return Complex(real, imag) if isinstance(real, Tensor) else list(map(Complex, real, imag))

    return build


_LINEAR = {
    (0,): """view.default view_copy.default reshape _unsafe_view _reshape_alias flatten.using_ints
    collapse collapse_view unflatten split_dim squeeze unsqueeze permute transpose t numpy_T select
    slice narrow expand broadcast_to broadcast_in_dim repeat flip rev roll split split_with_sizes
    chunk unbind cat concat concatenate stack unfold diagonal tril triu as_strided index gather
    index_select embedding take masked_select sum mean cumsum neg _neg_view reflection_pad1d
    replication_pad1d""",
    (0, 1): """add sub rsub slice_scatter select_scatter diagonal_scatter as_strided_scatter
    view_as reshape_as expand_as full_like fill""",
    (0, 2): "index_put masked_fill constant_pad_nd new_full",
    (0, 3): "pad index_add index_copy scatter.src scatter_add",
    (1, 2): "where",
    (1,): "full",
}
for _places, _names in _LINEAR.items():
    complex_rule(*named(_names))(_by_parts(*_places))


@complex_rule(*creation.AS_IT_IS)
def convert(x: Complex | Tensor, *_: Any, **__: Any) -> Complex | Tensor:
    if isinstance(x, Tensor) or active_call.get().result.is_complex():
        return x
    return x.real.to(ops.BOOL) | x.imag.to(ops.BOOL) if result_dtype() is ops.BOOL else x.real


@complex_rule(aten.copy)
def copy(destination: Complex | Tensor, source: Any, non_blocking: bool = False) -> Any:
    if isinstance(destination, Tensor):
        return creation.copy(destination, convert(source))
    return _by_parts(0, 1)(destination, source)


@complex_rule(*named("zeros empty zeros_like empty_like new_zeros new_empty empty_strided zero"))
def zeros(*_: Any, **__: Any) -> Tensor:
    return creation.filled(result_shape(), 0)


@complex_rule(*named("ones ones_like new_ones"))
def ones(*_: Any, **__: Any) -> Tensor:
    return creation.filled(result_shape(), 1)


@complex_rule(*named("scalar_tensor"))
def scalar_tensor(fill: Any, **_: Any) -> Complex:
    return _operand(fill)


@complex_rule(aten.sym_size.int, aten.sym_numel, aten.sym_stride.int, aten.sym_storage_offset)
def about_its_shape(z: Complex, *arguments: Any) -> Any:
    real_rule: Any = rule.find(active_call.get().operator)
    return real_rule(z.real, *arguments)


complex_rule(aten.view_as_complex, aten.view_as_complex_copy)(Complex.from_pairs)
complex_rule(aten.view_as_real, aten.view_as_real_copy)(Complex.pairs)
complex_rule(*named("conj _conj conj_physical _conj_physical"))(Complex.conjugate)
complex_rule(*named("real"))(lambda z: z.real)
complex_rule(*named("imag"))(lambda z: z.imag)
complex_rule(aten.angle)(lambda z: ops.atan2(z.imag, z.real))
complex_rule(aten.isnan)(lambda z: ops.is_nan(z.real) | ops.is_nan(z.imag))
complex_rule(aten.isinf)(lambda z: ops.is_inf(z.real) | ops.is_inf(z.imag))


@complex_rule(aten.complex.default)
def from_parts(real: Tensor, imag: Tensor) -> Complex:
    shape = ops.broadcast_shape(real.shape, imag.shape)
    return Complex(ops.expand(real, shape), ops.expand(imag, shape))


@complex_rule(aten.polar)
def polar(length: Tensor, angle: Tensor) -> Complex:
    return Complex(length * ops.cos(angle), length * ops.sin(angle))


@complex_rule(*named("abs"))
def absolute(z: Complex) -> Tensor:
    return ops.elementwise(elementwise.hypot, z.real, z.imag)


def _operand(x: Any, dtype: ops.DType | None = None) -> Complex:
    """With parts of the result's type."""
    dtype = dtype or result_dtype()
    if isinstance(x, Complex | Tensor):
        return Complex.of(x).to(dtype)
    return Complex(*(ops.full([], _part(x, is_real), dtype) for is_real in (True, False)))


Parts = tuple[Scalar, Scalar]


def _each(body: Callable[..., Parts], *operands: Any) -> Complex:
    """`body` takes the two parts of each operand."""
    parts = [part for z in map(_operand, operands) for part in (z.real, z.imag)]
    real = ops.elementwise(lambda *elements: body(*elements)[0], *parts)
    return Complex(real, ops.elementwise(lambda *elements: body(*elements)[1], *parts))


@complex_rule(*named("mul"))
def multiply(x: Any, y: Any) -> Complex:
    return _each(lambda a, b, c, d: (a * c - b * d, a * d + b * c), x, y)


def _quotient(a: Scalar, b: Scalar, c: Scalar, d: Scalar) -> Parts:
    """The divisor is scaled first, so that its squares do not overflow."""
    scale = ops.maximum(ops.absolute(c), ops.absolute(d))
    c, d, is_zero = c / scale, d / scale, ops.equal(scale, 0)
    norm = (c * c + d * d) * scale
    real, imag = (a * c + b * d) / norm, (b * c - a * d) / norm
    return ops.where(is_zero, a / scale, real), ops.where(is_zero, b / scale, imag)


@complex_rule(*named("div.Tensor div.Scalar div.default true_divide"))
def divide(x: Any, y: Any) -> Complex:
    return _each(_quotient, x, y)


complex_rule(*named("reciprocal"))(lambda z: divide(1, z))
complex_rule(aten.square)(lambda z: multiply(z, z))


@complex_rule(aten.sgn)
def direction(z: Complex) -> Complex:
    length = absolute(z)
    return z.each(lambda part: ops.where(ops.equal(length, 0), 0, part / length))


@complex_rule(*named("exp"))
def exp(z: Complex) -> Complex:
    return _each(lambda a, b: (ops.exp(a) * ops.cos(b), ops.exp(a) * ops.sin(b)), z)


@complex_rule(*named("log"))
def log(z: Any) -> Complex:
    return _each(lambda a, b: (ops.log(elementwise.hypot(a, b)), ops.atan2(b, a)), z)


@complex_rule(*named("sqrt"))
def sqrt(z: Complex) -> Complex:
    def root(a: Scalar, b: Scalar) -> Parts:
        large = ops.sqrt(elementwise.hypot(a, b) * 0.5 + ops.absolute(a) * 0.5)
        small = ops.where(ops.equal(large, 0), 0, ops.absolute(b) / (large * 2))
        return ops.where(a < 0, small, large), ops.copysign(ops.where(a < 0, large, small), b)

    return _each(root, z)


@complex_rule(*named("pow"))
def power(base: Any, exponent: Any) -> Complex:
    if isinstance(exponent, int | float) and exponent == 2:
        return multiply(base, base)

    def at_zero(a: Scalar, b: Scalar, c: Scalar, d: Scalar, *general: Scalar) -> Parts:
        is_one = ops.equal(c, 0) & ops.equal(d, 0)
        is_plain = is_one | (ops.equal(a, 0) & ops.equal(b, 0) & (c > 0))
        return ops.where(is_plain, is_one, general[0]), ops.where(is_plain, 0, general[1])

    return _each(at_zero, base, exponent, exp(multiply(exponent, log(base))))


@complex_rule(*named("eq"))
def equal(x: Any, y: Any) -> Tensor:
    dtype = elementwise.compared_in()
    x, y = _operand(x, dtype), _operand(y, dtype)
    return ops.equal(x.real, y.real) & ops.equal(x.imag, y.imag)


complex_rule(*named("ne"))(lambda x, y: ~equal(x, y))


@complex_rule(aten.mm, aten.bmm, aten.mv, aten.dot, aten.matmul)
def matmul(x: Complex, y: Complex) -> Complex:
    real = products.matmul(x.real, y.real) - products.matmul(x.imag, y.imag)
    return Complex(real, products.matmul(x.real, y.imag) + products.matmul(x.imag, y.real))
