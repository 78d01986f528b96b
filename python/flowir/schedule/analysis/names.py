"""Names for values and text for expressions, as messages and `Schedule.get` show them."""

from mlir import ir

from flowir.ir import defining_op
from flowir.schedule.analysis.expressions import Atom, Expr, Leaf, expr
from flowir.schedule.analysis.lifting import CASTS, DIMS, RENAMINGS, Lifter
from flowir.schedule.analysis.structure import enclosing, loop_of, variable_of

_INFIX = {"arith.muli": "*", "arith.divui": "//", "arith.remui": "%"}
_SHORT = {"arith.maxsi": "max", "arith.minsi": "min"}


def named(name: str, location: ir.Location) -> ir.Location:
    """A location that gives its value a name. Locations keep names out of the printed IR."""
    return ir.Location.name(name, location.child_loc if location.is_a_name() else location)


def name_of(value: ir.Value) -> str:
    op = defining_op(value)
    if op is not None and op.name in RENAMINGS:
        return name_of(op.operands[0])
    if op is not None and op.name == "memref.get_global":
        return str(op.attributes["name"].value)
    if value.location.is_a_name():
        return str(value.location.name_str)
    if loop := loop_of(value):
        return f"i{len(enclosing(loop, 'scf.for'))}"
    return str(value.get_name()).lstrip("%" if op is None else "")


def loop_name(loop: ir.Operation) -> str:
    return f"loop {name_of(variable_of(loop))}"


def show(expression: Expr) -> str:
    parts = [_show_term(atom, factor) for atom, factor in expression.factors.items()]
    if expression.constant_term or not parts:
        parts.append(str(expression.constant_term))
    return " + ".join(parts).replace("+ -", "- ")


def _show_term(atom: Atom, factor: int) -> str:
    if factor == 1:
        return _show_atom(atom)
    text = "-" * (factor < 0) + _grouped(expr(atom))
    return text if factor == -1 else f"{text} * {abs(factor)}"


def _grouped(expression: Expr) -> str:
    atom = expression.atom
    is_simple = isinstance(atom, Leaf) or (atom is not None and atom.name not in _INFIX)
    return show(expression) if is_simple or not expression.factors else f"({show(expression)})"


def _show_atom(atom: Atom) -> str:
    if isinstance(atom, Leaf):
        op = defining_op(atom.value)
        if op is not None and op.name == "memref.load":
            indices = ", ".join(map(show, map(Lifter(), op.operands[1:])))
            return f"{name_of(op.operands[0])}[{indices}]"
        return name_of(atom.value)
    if atom.name in _INFIX:
        return f" {_INFIX[atom.name]} ".join(map(_grouped, atom.arguments))
    if atom.name == "arith.constant":
        return str(dict(atom.attributes)["value"].value)
    first, *rest = map(show, atom.arguments)
    if atom.name in CASTS:
        return first
    if atom.name == "memref.load":
        return f"{first}[{', '.join(rest)}]"
    if atom.name in DIMS:
        return f"{first}.shape[{rest[0]}]"
    return f"{_SHORT.get(atom.name, atom.name.split('.')[1])}({', '.join([first, *rest])})"
