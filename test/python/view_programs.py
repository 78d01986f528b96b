"""Views and small layers for `cpu_programs.Program`, each computed by NumPy too."""

import numpy as np


def add(p, a, b):
    axes = "ijklmn"[: a.array.ndim]
    body = f"%r = arith.addf %a, %b : {a.element}"
    return p.generic(a.array + b.array, f"{axes},{axes}->{axes}", [a, b], body)


def negated(p, x):
    axes = "ijklmn"[: x.array.ndim]
    return p.generic(-x.array, f"{axes}->{axes}", [x], f"%r = arith.negf %a : {x.element}")


def transposed(p, x, *order):
    axes = "ijklmn"[: x.array.ndim]
    subscripts = f"{axes}->{''.join(axes[axis] for axis in order)}"
    body = f"%r = arith.bitcast %a : {x.element} to {x.element}"  # Folds away.
    return p.generic(x.array.transpose(order), subscripts, [x], body)


def reshaped(p, x, *shape):
    axes = list(range(x.array.ndim))
    flat = p.op(x.array.ravel(), f"tensor.collapse_shape {x.name} [{axes}] : {x.type} into TYPE")
    sizes = f"[{list(range(len(shape)))}] output_shape {list(shape)}"
    text = f"tensor.expand_shape {flat.name} {sizes} : {flat.type} into TYPE"
    return p.op(x.array.reshape(shape), text)


def sliced(p, x, slices):
    steps = [range(n)[each] for each, n in zip(slices, x.array.shape, strict=True)]
    lists = f"{[s.start for s in steps]} {[len(s) for s in steps]} {[s.step for s in steps]}"
    return p.op(x.array[slices], f"tensor.extract_slice {x.name}{lists} : {x.type} to TYPE")


def padded(p, x, low, high, value=0.0):
    indices = ", ".join(f"%i{axis}: index" for axis in range(x.array.ndim))
    body = f"^bb0({indices}): tensor.yield {p.scalar(value, x.element)} : {x.element}"
    text = f"tensor.pad {x.name} low{low} high{high} {{ {body} }} : {x.type} to TYPE"
    return p.op(np.pad(x.array, list(zip(low, high, strict=True)), constant_values=value), text)


def concatenated(p, parts, axis):
    names, types = (", ".join(getattr(part, key) for part in parts) for key in ("name", "type"))
    expected = np.concatenate([part.array for part in parts], axis)
    return p.op(expected, f"tensor.concat dim({axis}) {names} : ({types}) -> TYPE")


def taken(p, x, table, axis):
    """`x` at the positions in `table` along one axis."""
    axes = "ijklmn"[: x.array.ndim]
    body = [f"%i{n} = linalg.index {n} : index" for n in range(len(axes))]
    body[axis] = f"%i{axis} = arith.index_cast %a : i64 to index"
    indices = ", ".join(f"%i{n}" for n in range(len(axes)))
    body.append(f"%r = tensor.extract {x.name}[{indices}] : {x.type}")
    expected = x.array.take(table.array, axis)
    return p.generic(expected, f"{axes[axis]}->{axes}", [table], "\n".join(body))


def product(p, a, b):
    return p.named(a.array @ b.array, "matmul", [a, b])
