import numpy as np
import pytest
from cpu_programs import ins, normal, outs, whole_numbers
from cuda_programs import Program

ADD = "%r = arith.addf %a, %out : f32"


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("subscripts", ["ijk->ij", "ijk->jk", "ijk->j", "ijk->", "ijk->ki"])
def test_sums(subscripts, dynamic):
    p = Program(dynamic)
    x = p.argument(whole_numbers(11, 5, 43))
    p.check(p.generic(np.einsum(subscripts, x.array), subscripts, [x], ADD))


@pytest.mark.parametrize("shape", [(3, 0), (0, 3), (2100, 3), (2, 70001)])
@pytest.mark.parametrize("dynamic", [False, True])
def test_a_sum_starts_from_its_init(shape, dynamic):
    p = Program(dynamic)
    x, init = p.argument(whole_numbers(*shape)), p.argument(whole_numbers(shape[0]))
    p.check(p.generic(x.array.sum(1) + init.array, "ij->i", [x], ADD, init))


def test_a_long_row_is_shared_among_blocks():
    p = Program()
    x = p.argument(whole_numbers(100_003))
    assert len(p.check(p.generic(x.array.sum(), "i->", [x], ADD))) == 2


@pytest.mark.parametrize(
    "op, dtype, reference",
    [
        ("addf", np.float16, lambda x: x.sum(1, np.float32).astype(np.float16)),
        ("addf", np.float64, lambda x: x.sum(1)),
        ("maxsi", np.int8, lambda x: x.max(1, initial=0)),
        ("xori", np.int64, lambda x: np.bitwise_xor.reduce(x, 1)),
    ],
)
def test_element_types(op, dtype, reference):
    p = Program()
    x = p.argument(whole_numbers(5, 2048, dtype=dtype))
    p.check(p.generic(reference(x.array), "ij->i", [x], f"%r = arith.{op} %a, %out : {x.element}"))


def test_a_fold_whose_order_matters_is_not_shared():
    p = Program()
    x = p.argument(whole_numbers(6, 300, dtype=np.int32))
    expected = np.zeros(6, np.int32)
    for column in x.array.T:
        expected = column - expected
    (ptx,) = p.check(p.generic(expected, "ij->i", [x], "%r = arith.subi %a, %out : i32"))
    assert "shfl" not in ptx


@pytest.mark.parametrize(
    "shape, axis, dynamic",
    [((9, 64), 1, False), ((5, 1024), 1, False), ((7, 777), 1, False), ((3, 40, 5), 1, False)]
    + [((30, 77), 1, True), ((21, 19), 0, True)],
)
def test_softmax_is_one_kernel(shape, axis, dynamic):
    p = Program(dynamic)
    x = p.argument(20 * normal(*shape))
    weights = np.exp(x.array - x.array.max(axis, keepdims=True))
    expected = weights / weights.sum(axis, keepdims=True)
    text = f"linalg.softmax dimension({axis}) {ins(x)} {outs(p.empty(expected))} -> TYPE"
    (ptx,) = p.check(p.op(expected, text), tolerance=1e-6)
    assert "shfl.sync" in ptx


def test_layer_norm_reads_its_row_once():
    p = Program()
    x = p.argument(normal(6, 768) + 3)
    count = p.scalar("768.0", "f32")
    total = p.generic(x.array.sum(1), "ij->i", [x], ADD)
    body = f"%m = arith.divf %b, {count} : f32\n%r = arith.subf %a, %m : f32"
    centred = p.generic(x.array - x.array.mean(1, keepdims=True), "ij,i->ij", [x, total], body)
    body = "%s = arith.mulf %a, %a : f32\n%r = arith.addf %s, %out : f32"
    squares = p.generic((centred.array**2).sum(1), "ij->i", [centred], body)
    body = (
        f"%v = arith.divf %b, {count} : f32\n%s = math.rsqrt %v : f32\n%r = arith.mulf %a, %s : f32"
    )
    expected = centred.array / x.array.std(1, keepdims=True)
    (ptx,) = p.check(p.generic(expected, "ij,i->ij", [centred, squares], body), tolerance=1e-5)
    assert ptx.count("ld.global") == ptx.count("st.global") == 3


def test_sums_of_rows_and_of_columns_meet():
    p = Program()
    x = p.argument(whole_numbers(20, 20))
    rows = p.generic(x.array.sum(1), "ij->i", [x], ADD)
    columns = p.generic(x.array.sum(0), "ij->j", [x], ADD)
    expected = rows.array[:, None] * columns.array
    p.check(p.generic(expected, "i,j->ij", [rows, columns], "%r = arith.mulf %a, %b : f32"))


_PREDICATES = {
    "ogt": lambda a, b: a > b,
    "oge": lambda a, b: a >= b,
    "olt": lambda a, b: a < b,
    "ugt": lambda a, b: not a <= b,
}


@pytest.mark.parametrize(
    "predicate, keeps, length",
    [("ogt", "select", 24), ("oge", "select", 640), ("olt", "select", 77), ("ugt", "select", 640)]
    + [("ogt", "maximumf", 640)],
)
def test_argmax_has_the_sequential_meaning_on_ties_and_nan(predicate, keeps, length):
    x = whole_numbers(9, length)
    x[1, 0] = x[2, -1] = x[3, 17] = x[3, 5] = x[4] = np.nan
    start = np.inf if predicate == "olt" else -np.inf
    x[5], x[6, 20] = start, -start
    indices, values = np.full(9, -5, np.int32), np.full(9, start, np.float32)
    for (row, column), candidate in np.ndenumerate(x):
        wins = _PREDICATES[predicate](candidate, values[row])
        indices[row] = column if wins else indices[row]
        kept = candidate if wins else values[row]
        values[row] = kept if keeps == "select" else np.maximum(candidate, values[row])

    p = Program()
    source = p.argument(x)
    inits = p.argument(np.full(9, start, np.float32)), p.argument(np.full(9, -5, np.int32))
    choice = "select %w, %a, %best" if keeps == "select" else "maximumf %a, %best"
    p.lines.append(f"""%both:2 = linalg.generic {{
        indexing_maps = [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i)>,
                         affine_map<(i, j) -> (i)>],
        iterator_types = ["parallel", "reduction"]}} {ins(source)} {outs(*inits)} {{
      ^bb0(%a: f32, %best: f32, %at: i32):
        %j = linalg.index 1 : index
        %here = arith.index_cast %j : index to i32
        %w = arith.cmpf {predicate}, %a, %best : f32
        %value = arith.{choice} : f32
        %index = arith.select %w, %here, %at : i32
        linalg.yield %value, %index : f32, i32
    }} -> ({inits[0].type}, {inits[1].type})""")
    results = [
        p.op(a, f"tensor.cast %both#{n} : TYPE to TYPE") for n, a in enumerate((values, indices))
    ]
    (ptx,) = p.check(*results)
    assert "shfl.sync" in ptx
