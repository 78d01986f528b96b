"""A mistake in a pattern is an error that names the pattern and the op, never a hang or abort."""

import pytest
from mlir import ir
from mlir.dialects import arith, linalg, tensor

from flowir.errors import CompileError
from flowir.ir import (
    NoMatch,
    apply_patterns,
    build,
    erase,
    new_context,
    pattern,
    producer,
    run_pipeline,
    users,
    walk,
)

SOURCE = """
func.func @main(%a: i32, %b: i32) -> i32 {
  %0 = arith.muli %a, %b : i32
  %1 = arith.addi %0, %b : i32
  %2 = arith.xori %1, %a : i32
  return %2 : i32
}
"""


def parse(text=SOURCE):
    return ir.Module.parse(text, new_context())


def names(module):
    return [op.name for op in walk(module)][1:-1]


def raises(add):
    return 1 // 0


def raises_halfway(add):
    empty = tensor.empty([4], add.lhs.type)
    linalg.GenericOp([empty.type], [], [empty], ir.ArrayAttr.get([]), ir.ArrayAttr.get([]))
    raise RuntimeError("before the body was built")


def erases_used_op(add):
    erase(add.lhs.owner)


def erases_used_op_through_bindings(add):
    add.lhs.owner.erase()


def erases_used_argument(add):
    add.operation.block.erase_argument(0)


def erases_function(add):
    add.operation.parent.erase()
    return NoMatch()


def erases_module(add):
    add.operation.parent.parent.erase()


def erases_twice(add):
    constant = build.constant(1, add.lhs.type)
    constant.owner.erase()
    constant.owner.erase()


def uses_erased_value(add):
    constant = build.constant(1, add.lhs.type)
    erase(constant.owner)
    return arith.subi(constant, constant)


def detaches(add):
    add.lhs.owner.detach_from_parent()


def drops_used_result(add):
    return [None]


def returns_nothing(add):
    pass


def returns_too_many(add):
    return [add.lhs, add.rhs]


def returns_own_result(add):
    return add.result


def returns_detached_op(add):
    return arith.SubIOp(add.lhs, add.rhs, ip=False)


def builds_on_own_result(add):
    return arith.subi(add.result, add.rhs)


def builds_invalid_op(add):
    return ir.Operation.create("arith.subi", [add.lhs.type], [add.lhs])


def breaks_op_in_place(add):
    add.operands[0] = build.constant(1.0, ir.F32Type.get())
    return add


def changes_type(add):
    return build.constant(1.0, ir.F32Type.get())


def uses_later_value(add):
    return users(add.result)[0].result


def runs_passes(add):
    run_pipeline(add.operation.parent, ["cse"])


def swaps_forever(add):
    return arith.addi(add.rhs, add.lhs)


def grows_forever(add):
    return arith.addi(arith.addi(add.lhs, add.rhs), add.rhs)


def claims_change_forever(add):
    return add


@pytest.mark.parametrize(
    ("mistake", "line", "cause"),
    [
        (raises, 4, "raised ZeroDivisionError.*test_patterns.py"),
        (raises_halfway, 4, "before the body was built"),
        (erases_used_op, 3, "cannot erase 'arith.muli': 'arith.addi' still uses it"),
        (erases_used_op_through_bindings, 3, "cannot erase 'arith.muli'"),
        (erases_used_argument, "[35]", "cannot erase block argument 0"),
        (erases_function, 4, "the matched op was erased"),
        (erases_module, "", "which the pass is running on"),
        (erases_twice, 4, "twice"),
        (uses_erased_value, 4, "uses a value of an op that was erased"),
        (detaches, 3, "cannot detach"),
        (drops_used_result, 4, "'arith.xori' still uses it"),
        (returns_nothing, 4, "must return NoMatch.*not None"),
        (returns_too_many, 4, "1 results of 'arith.addi' with 2 values"),
        (returns_own_result, 4, "defined by the matched op"),
        (returns_detached_op, 4, "not inserted"),
        (builds_on_own_result, 4, "uses a result of the op that it replaces"),
        (builds_invalid_op, 4, "invalid IR: 'arith.subi' op expected 2 operands"),
        (breaks_op_in_place, 4, "invalid IR"),
        (changes_type, 5, "invalid IR: 'arith.xori'"),
        (uses_later_value, 5, "invalid IR: .*dominate"),
        (runs_passes, 2, "cannot run passes"),
        (swaps_forever, 4, "does not converge.*'arith.addi'"),
        (grows_forever, 4, "does not converge"),
        (claims_change_forever, 4, "does not converge"),
    ],
)
def test_mistake_is_an_error(mistake, line, cause):
    with pytest.raises(CompileError, match=f"^-{line and ':'}{line}:.*{cause}") as caught:
        apply_patterns(parse(), [pattern(arith.AddIOp)(mistake)])
    assert f"'{mistake.__name__}'" in str(caught.value)


def test_two_patterns_that_undo_each_other_are_both_named():
    @pattern(arith.AddIOp)
    def there(op):
        return arith.subi(op.lhs, op.rhs)

    @pattern(arith.SubIOp)
    def back(op):
        return arith.addi(op.lhs, op.rhs)

    with pytest.raises(CompileError, match="does not converge: pattern 'there' and 'back'"):
        apply_patterns(parse(), [there, back])


def test_ops_built_before_no_match_are_taken_back():
    @pattern(arith.AddIOp)
    def gives_up(add):
        ir.Operation.create("arith.subi", [add.lhs.type], [add.lhs])
        return NoMatch("on second thought")

    module = parse()
    assert not apply_patterns(module, [gives_up])
    assert names(module) == ["arith.muli", "arith.addi", "arith.xori"]


def test_pattern_may_erase_the_ops_around_it():
    @pattern(arith.AddIOp)
    def takes_over(add):
        (xor,), multiply = users(add.result), add.lhs.owner
        xor.result.replace_all_uses_with(add.result)
        xor.erase()
        add.operands[0] = add.rhs
        multiply.erase()
        assert multiply.operands[0].type == add.rhs.type  # Erased, but safe to look at.
        return arith.subi(add.rhs, add.rhs)

    module = parse()
    assert apply_patterns(module, [takes_over])
    assert names(module) == ["arith.subi"]


def test_chain_of_rewrites_takes_linear_work():
    """A marker moves up a chain one step at a time, against the direction of the traversal."""
    length, tries = 400, []
    chain = "".join(f"%{n + 1} = arith.addi %{n}, %a : i32\n" for n in range(length))
    module = parse(
        f"func.func @main(%0: i32, %a: i32) -> i32 {{ {chain}"
        f" %r = arith.subi %{length}, %a : i32 \n return %r : i32 }}"
    )

    @pattern(arith.SubIOp, arith.AddIOp)
    def subtract_first(op):
        tries.append(None)
        add = producer(op.lhs, arith.AddIOp)
        if isinstance(op, arith.AddIOp) or add is None:
            return NoMatch()
        return arith.addi(arith.subi(add.lhs, op.rhs), add.rhs)

    apply_patterns(module, [subtract_first])
    assert names(module) == ["arith.subi"] + ["arith.addi"] * length
    assert len(tries) < 12 * length


def test_plain_function_is_refused():
    with pytest.raises(TypeError, match="decorate it with @pattern"):
        apply_patterns(parse(), [raises])
