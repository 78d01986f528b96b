"""Ops that a user declares as Python classes. MLIR learns of them as a dialect in IRDL."""

import re
import sys
from collections.abc import Callable, Sequence
from ctypes import c_bool, c_char_p
from types import ModuleType
from typing import Any, ClassVar

from mlir import ir
from mlir.dialects import _ods_common, irdl

from flowir.ir import bridge
from flowir.ir.context import new_context

_declare = bridge.function("flowirDeclareDialect", c_bool, bridge.Handle, c_char_p, c_char_p)

DECLARED: dict[str, type["Op"]] = {}
"""Every op that has been declared, by its name."""

Choice = type | str
"""A class of `mlir.ir`, such as `ir.RankedTensorType`, or one type or attribute, such as "f32"."""


class _Field:
    """What a class declares of its op. With no choices, it may be anything."""

    is_type: ClassVar[bool] = True
    is_variadic = False

    def __init__(self, *choices: Choice, like: "Operand | None" = None) -> None:
        if like is not None and (choices or not isinstance(like, Operand) or like.is_variadic):
            raise TypeError("like= takes one single operand, in place of any other choice")
        self.choices, self.like = choices, like
        self.name, self.position = "", 0

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def constraint(self) -> ir.Value:
        if len(self.choices) < 2:
            return self._one(*self.choices) if self.choices else irdl.any()
        if not all(isinstance(choice, str) for choice in self.choices):  # IRDL would abort.
            raise TypeError(f"'{self.name}' takes one class, or any number of texts")
        return irdl.any_of(list(map(self._one, self.choices)))

    def _one(self, choice: Choice) -> ir.Value:
        sigil, key = ("!", "type_name") if self.is_type else ("#", "attr_name")
        if isinstance(choice, type) and hasattr(choice, key):
            return irdl.base(base_name=sigil + getattr(choice, key))
        try:
            parse = ir.Type.parse if self.is_type else ir.Attribute.parse
            exact = parse(choice)
        except (ir.MLIRError, TypeError):
            kind = "type" if self.is_type else "attribute"
            raise TypeError(
                f"'{self.name}' cannot be {choice!r}: give the text of one {kind}, "
                f"or a class of mlir.ir that has a {key}"
            ) from None
        return irdl.is_(ir.TypeAttr.get(exact) if self.is_type else exact)


class Operand(_Field):
    """`like` gives it the type of an earlier operand. The last may be many, all of one type."""

    def __init__(self, *choices: Choice, like: "Operand | None" = None, variadic: bool = False):
        super().__init__(*choices, like=like)
        self.is_variadic = variadic

    def __get__(self, op: "Op | None", owner: type) -> Any:
        if op is None:
            return self
        return (
            list(op.operands)[self.position :] if self.is_variadic else op.operands[self.position]
        )


class Result(_Field):
    """`like` gives it the type of an operand, and promises that operand's sizes at run time."""

    def __get__(self, op: "Op | None", owner: type) -> Any:
        return self if op is None else op.results[self.position]


class Attribute(_Field):
    is_type = False

    def __get__(self, op: "Op | None", owner: type) -> Any:
        return self if op is None else op.attributes[self.name]


class Op(ir.OpView):
    """An op of one's own: `class Scale(Op, name="toy.scale")`, with fields in its body.

    Contexts that are made afterwards parse and verify it. `Scale(x, factor=attribute)` builds one.
    A method `evaluate(self, *arrays)`, which gives its results by NumPy, serves the interpreter.
    """

    OPERATION_NAME: ClassVar[str]
    _ODS_REGIONS = (0, True)
    _operands: ClassVar[list[Operand]]
    _results: ClassVar[list[Result]]
    _attributes: ClassVar[list[Attribute]]
    evaluate: ClassVar[Callable[..., Any] | None] = None

    def __init_subclass__(cls, name: str | None = None, **arguments: Any) -> None:
        super().__init_subclass__(**arguments)
        if name is None:
            return
        if not re.fullmatch(r"[a-z_][a-z0-9_]*\.[a-z_][a-z0-9_]*", name):
            raise ValueError(f"an op's name reads 'dialect.op', in lower case, not {name!r}")
        if (taken := DECLARED.get(name, cls)).__qualname__ != cls.__qualname__:
            raise ValueError(f"the op '{name}' belongs to {taken.__module__}.{taken.__name__}")
        cls.OPERATION_NAME = name
        cls._operands, cls._results = _fields(cls, Operand), _fields(cls, Result)
        cls._attributes = _fields(cls, Attribute)
        _check_fields(cls)
        dialect = name.partition(".")[0]
        ops = [op for key, op in (DECLARED | {name: cls}).items() if key.startswith(f"{dialect}.")]
        if not _declare(ir.get_dialect_registry(), dialect.encode(), _description(dialect, ops)):
            raise ValueError(f"the dialect '{dialect}' is built in, and cannot be given more ops")
        DECLARED[name] = cls
        # The bindings give an op its class only if they can import its dialect by name.
        sys.modules.setdefault(f"flowir.dialects.{dialect}", ModuleType(dialect))
        _ods_common._cext.globals._register_operation_impl(name, cls, replace=True)

    def __init__(
        self, *operands: Any, results: Sequence[ir.Type] | None = None, **attributes: ir.Attribute
    ) -> None:
        """`results` are their types, which are not needed if each is `like` an operand."""
        name, values = self.OPERATION_NAME, _ods_common.get_op_results_or_values(operands)
        if not ir.Context.current.is_registered_operation(name):
            raise ValueError(f"'{name}' was declared after this context was made")
        if len(values) < sum(not operand.is_variadic for operand in self._operands):
            raise TypeError(f"'{name}' needs {', '.join(each.name for each in self._operands)}")
        if results is None:
            if not all(result.like for result in self._results):
                raise TypeError(f"'{name}' needs the types of its results, as results=[...]")
            results = [values[result.like.position].type for result in self._results if result.like]
        super().__init__(ir.Operation.create(name, list(results), values, attributes).operation)


def operand_like(result: ir.OpResult) -> ir.Value | None:
    """The operand whose sizes a result of a declared op has, if its class promises that."""
    op = result.owner.operation
    like = DECLARED[op.name]._results[result.result_number].like if op.name in DECLARED else None
    return None if like is None else op.operands[like.position]


def _fields(op: type[Op], kind: type[_Field]) -> list[Any]:
    members = {name: x for base in reversed(op.__mro__) for name, x in vars(base).items()}
    fields = [member for member in members.values() if isinstance(member, kind)]
    for position, field in enumerate(fields):
        field.position = position
    return fields


def _check_fields(op: type[Op]) -> None:
    name = op.OPERATION_NAME
    if any(operand.is_variadic for operand in op._operands[:-1]):
        raise TypeError(f"only the last operand of '{name}' may be variadic")
    for field in (*op._operands, *op._results, *op._attributes):
        if field.like is not None and (field.like not in op._operands or not field.is_type):
            raise TypeError(f"'{field.name}' of '{name}' cannot be like that operand")
        is_taken = field.name != "result" and hasattr(Op, field.name)
        if is_taken or not re.fullmatch(r"[a-z][a-z0-9_]*", field.name):
            raise TypeError(f"a field of '{name}' cannot be called '{field.name}'")


def _description(dialect: str, ops: list[type[Op]]) -> bytes:
    with new_context(), ir.Location.unknown():
        module = ir.Module.create()
        with ir.InsertionPoint(module.body), ir.InsertionPoint(irdl.dialect(dialect).body):
            for op in ops:
                with ir.InsertionPoint(irdl.operation_(op.OPERATION_NAME.partition(".")[2]).body):
                    _describe(op)
        module.operation.verify()
        return module.operation.get_asm(binary=True)


def _describe(op: type[Op]) -> None:
    # In IRDL, two uses of one constraint must be met by the same type.
    constraints: dict[_Field, ir.Value] = {}
    for field in (*op._operands, *op._results, *op._attributes):
        constraints[field] = constraints[field.like] if field.like else field.constraint()

    def listed(fields: Sequence[_Field]) -> tuple[list[ir.Value], list[str]]:
        return [constraints[field] for field in fields], [field.name for field in fields]

    counts = (irdl.Variadicity.single, irdl.Variadicity.variadic)
    irdl.operands_(*listed(op._operands), [counts[each.is_variadic] for each in op._operands])
    irdl.results_(*listed(op._results), [counts[0]] * len(op._results))
    if op._attributes:
        irdl.attributes_(*listed(op._attributes))
