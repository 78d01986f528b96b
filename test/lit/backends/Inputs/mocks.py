"""Back ends for tests, which log what they are given."""

import sys
from dataclasses import dataclass

from flowir import backends
from flowir.ir import defining_op


def _single(name):
    return lambda op: [op] if op.name == name else None


def _multiply_add(op):
    product = defining_op(op.operands[0]) if op.name == "arith.addf" else None
    return [product, op] if product is not None and product.name == "arith.mulf" else None


def _is_f32(ops):
    return str(ops[0].result.type.element_type) == "f32"


@backends.register
@dataclass(frozen=True)
class Alpha(backends.Backend):
    name = "alpha"
    patterns = (
        backends.Pattern("fma", _multiply_add),
        backends.Pattern("add", _single("arith.addf"), check=_is_f32),
        backends.Pattern("mul", _single("arith.mulf")),
    )
    level: int = 0
    decline: str = ""
    fail_on: str = ""
    scratch: bool = False

    def compile(self, functions):
        print(f"// {self.name} is invoked with level {self.level}", file=sys.stderr)
        for function in functions:
            names = [constant.name for constant in function.constants.values()]
            print(f"// function {function.symbol} uses {' '.join(names)};", file=sys.stderr)
            if function.symbol == self.fail_on:
                raise RuntimeError("out of registers")
            if function.symbol == self.decline:
                function.decline("it was told to")
            if self.scratch:
                function.workspace_bytes = function.sizes.dim(function.arguments[0], 0) * 8
        return backends.CompiledModule("mocks:bind", {"level": self.level}, {"code": b"\x01\x02"})


@backends.register
@dataclass(frozen=True)
class Beta(Alpha):
    name = "beta"
    patterns = (
        backends.Pattern("add", _single("arith.addf")),
        backends.Pattern("exp", _single("math.exp")),
    )


@backends.register
class Broken(backends.Backend):
    name = "broken"
    patterns = (backends.Pattern("oops", lambda op: 1 / 0),)
