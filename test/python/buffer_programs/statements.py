"""Random statements on tensors: arithmetic, updates and views."""

from collections.abc import Callable

import numpy as np

from buffer_programs.writer import (
    FLAT,
    LOG,
    OPEN,
    ROW,
    SHAPES,
    SQUARE,
    Var,
    Writer,
    listed,
    names,
    typed,
    types_of,
)

_OBSERVER = """func.func private @{name}(%x: {type}, %log: memref<1xi32>) {{
  %c0 = arith.constant 0 : index
  %old = memref.load %log[%c0] : memref<1xi32>
  %factor = arith.constant 31 : i32
  %scaled = arith.muli %old, %factor : i32
  %start = tensor.from_elements %scaled : tensor<i32>
  %sum = linalg.reduce {{ arith.addi }} ins(%x : {type}) outs(%start : tensor<i32>)
      dimensions = {axes}
  %new = tensor.extract %sum[] : tensor<i32>
  memref.store %new, %log[%c0] : memref<1xi32>
  return
}}"""

_REVERSE = """linalg.generic {{indexing_maps = [affine_map<(i) -> (i)>],
    iterator_types = ["parallel"]}} outs({init} : {type}) {{
^bb0(%unused: i32):
  %i = linalg.index 0 : index
  %j = arith.subi {last}, %i : index
  %element = tensor.extract {source}[%j] : {type}
  linalg.yield %element : i32
}} -> {type}"""


class Statements(Writer):
    def __init__(self, seed: int) -> None:
        super().__init__(seed)
        self.reads_data = self.rng.random() < 0.5
        choices = [[SQUARE], [OPEN], [SQUARE, FLAT, ROW], [SQUARE, FLAT, ROW, OPEN, OPEN]]
        self.types = self.rng.choice(choices)
        self.observers: dict[str, str] = {}
        self.globals: dict[str, str] = {}

    def declare_global(self, name: str) -> None:
        type = self.rng.choice([each for each in self.types if each != OPEN] or [ROW])
        values = np.random.default_rng(self.rng.randrange(99)).integers(-9, 10, SHAPES[type])
        initial = f"dense<{values.tolist()}> : {type}"
        self.write(
            f"ml_program.global private mutable @{name}({initial}) : {type}",
            f"state['{name}'] = np.int32({values.tolist()})",
        )
        self.globals[name] = type

    def load(self, name: str | None = None) -> Var:
        name = name or self.rng.choice(list(self.globals))
        type = self.globals[name]
        return self.let(type, f"ml_program.global_load @{name} : {type}", f"state['{name}']")

    def store(self, name: str | None = None, value: Var | None = None) -> None:
        name = name or self.rng.choice(list(self.globals))
        value = value or self.pick(self.globals[name])
        mlir = f"ml_program.global_store @{name} = {value} : {value.type}"
        self.write(mlir, f"state['{name}'] = {value.name}")

    def update_global(self) -> None:
        old = self.load(name := self.rng.choice(list(self.globals)))
        self.store(name, self.insert(old, [self.below(size) for size in SHAPES[old.type]]))

    def observe(self, tensor: Var) -> None:
        name, log = f"observe{tensor.type[7:-5].replace('?', 'n')}", self.scope[0]
        self.observers[name] = _OBSERVER.format(
            name=name, type=tensor.type, axes=[0, 1] if tensor.type == SQUARE else [0]
        )
        mlir = f"func.call @{name}({tensor}, {log}) : ({tensor.type}, {LOG}) -> ()"
        self.write(mlir, f"observe({tensor.name}, {log.name})")

    def add(self) -> None:
        left = self.pick(type := self.rng.choice(self.types))
        right = left if type == OPEN else self.pick(type)
        if self.rng.random() < 0.4:
            size = self.size(left) if type == OPEN else ""
            init = self.let(type, f"tensor.empty({size}) : {type}", "None", visible=False)
        else:
            init = left if type == OPEN else self.pick(type)
        operands = f"ins({typed([left, right])}) outs({typed([init])}) -> {type}"
        if type == SQUARE and init in self.scope and self.rng.random() < 0.5:
            self.let(type, f"linalg.matmul {operands}", f"{init.name} + {left.name} @ {right.name}")
        else:
            self.let(type, f"linalg.add {operands}", f"{left.name} + {right.name}")

    def update(self) -> None:
        whole = self.pick(type := self.rng.choice(self.types))
        if type == SQUARE and self.rng.random() < 0.5:
            part, at = self.pick(ROW), self.below(4)
            mlir = f"tensor.insert_slice {part} into {whole}[0, {at}] [4, 1] [1, 1]"
            python = f"put({whole.name}, (slice(None), {at.name}), {part.name})"
            self.let(type, f"{mlir} : {ROW} into {type}", python)
            return
        if type == OPEN:  # It may be empty, so the update is conditional.
            size, result = self.size(whole), self.fresh(OPEN)
            some = self.compare("ne", "!=", size, self.number(0))
            arms = [lambda: [self.insert(whole, [self.below(size)])], lambda: [whole]]
            self.if_else(some, [result], arms)
        else:
            self.insert(whole, [self.below(size) for size in SHAPES[type]])

    def insert(self, whole: Var, at: list[Var]) -> Var:
        element = self.rng.randrange(10, 99)
        value = self.let("i32", f"arith.constant {element} : i32", str(element))
        mlir = f"tensor.insert {value} into {whole}[{listed(at)}] : {whole.type}"
        return self.let(whole.type, mlir, f"put({whole.name}, ({names(at)}), {element})")

    def view(self) -> None:
        whole = self.pick(type := self.rng.choice(self.types))
        if type == SQUARE:
            at = self.rng.choice([self.number(0), self.below(4)])
            window, index = self.rng.choice(
                [(f"[{at}, 0] [1, 4]", at.name), (f"[0, {at}] [4, 1]", f":, {at.name}")]
            )
            mlir = f"tensor.extract_slice {whole}{window} [1, 1] : {type} to {ROW}"
            self.let(ROW, mlir, f"{whole.name}[{index}]")
        elif type == OPEN:
            size = self.size(whole)
            cut = self.arithmetic("minui", "min({}, {})", size, self.below(3))
            rest = self.arithmetic("subi", "{} - {}", size, cut)
            start = self.rng.choice([cut, self.number(0)])
            mlir = f"tensor.extract_slice {whole}[{start}] [{rest}] [1] : {type} to {type}"
            self.let(type, mlir, f"{whole.name}[{start.name}:][:{rest.name}]")
        else:
            self.reshape()

    def reshape(self) -> None:
        source = self.pick(type := self.rng.choice(self.types))
        if type == SQUARE:
            mlir = f"tensor.collapse_shape {source} [[0, 1]] : {SQUARE} into {FLAT}"
            self.let(FLAT, mlir, f"{source.name}.reshape(16)")
        elif type == FLAT:
            mlir = f"tensor.expand_shape {source} [[0, 1]] output_shape [4, 4]"
            self.let(SQUARE, f"{mlir} : {FLAT} into {SQUARE}", f"{source.name}.reshape(4, 4)")
        elif type == ROW:
            self.let(OPEN, f"tensor.cast {source} : {ROW} to {OPEN}", source.name)
        else:
            row = self.pick(ROW)
            mlir = f"tensor.concat dim(0) {source}, {row} : ({OPEN}, {ROW}) -> {OPEN}"
            self.let(OPEN, mlir, f"np.concatenate([{source.name}, {row.name}])")

    def other(self) -> None:
        source, kind = self.pick(type := self.rng.choice(self.types)), self.rng.randrange(4)
        if kind == 0:
            flag, other = self.condition(), self.pick(type)
            python = f"{source.name} if {flag.name} else {other.name}"
            self.let(type, f"arith.select {flag}, {source}, {other} : {type}", python)
        elif kind == 1 and type == SQUARE:
            operands = f"ins({typed([source])}) outs({typed([self.pick(type)])})"
            self.let(type, f"linalg.transpose {operands} permutation = [1, 0]", f"{source.name}.T")
        elif kind == 2 and type in (FLAT, ROW):
            self.reverse(source)
        elif self.reads_data:
            row, at = self.pick(ROW), self.below(4)
            element = self.let(
                "i32", f"tensor.extract {row}[{at}] : {ROW}", f"{row.name}[{at.name}]"
            )
            mlir = f"arith.index_castui {element} : i32 to index"
            self.let("index", mlir, f"int({element.name}) % 2**32")
        else:
            self.constant(type)

    def reverse(self, source: Var) -> None:
        """Read a tensor from inside a region, which may well be the one that is written."""
        last, type = self.number(SHAPES[source.type][0] - 1), source.type
        mlir = _REVERSE.format(init=self.pick(type), source=source, last=last, type=type)
        self.let(type, mlir, f"{source.name}[::-1]")

    def if_else(self, flag: Var, results: list[Var], arms: list[Callable[[], list[Var]]]) -> None:
        head = f"{listed(results)} = scf.if {flag} -> ({types_of(results)}) {{"
        for opening, arm in zip(
            [(head, f"if {flag.name}:"), ("} else {", "else:")], arms, strict=True
        ):
            self.write(*opening)
            with self.inside():
                values = arm()
                self.write(f"scf.yield {typed(values)}")
                self.assign(results, values)
        self.write("}")
        self.scope += results
