"""Random functions, with calls, recursion, branches and loops of both `scf` and `cf`."""

from collections.abc import Callable, Sequence

from buffer_programs.statements import Statements
from buffer_programs.writer import (
    LOG,
    OPEN,
    Program,
    Signature,
    Var,
    declared,
    listed,
    names,
    typed,
    types_of,
)


class _Generator(Statements):
    def __init__(self, seed: int, stateful: bool) -> None:
        super().__init__(seed)
        for number in range(self.rng.randint(1, 3) if stateful else 0):
            self.declare_global(f"g{number}")
        self.functions: list[Signature] = []

    def program(self) -> Program:
        for name in [*(f"f{n}" for n in range(self.rng.randrange(3))), "main"]:
            self.function(Signature(name, self.some_types(), self.some_types()))
        may_be_data = self.reads_data and any(OPEN in each.results for each in self.functions)
        self.mlir += self.observers.values()
        texts = ("\n".join(lines) + "\n" for lines in (self.mlir, self.python))
        return Program(*texts, self.functions[-1], may_be_data)

    def some_types(self) -> list[str]:
        return self.rng.choices(self.types, k=self.rng.randint(1, 3))

    def some_values(self) -> list[Var]:
        return [self.pick(type) for type in self.some_types()]

    def like(self, values: Sequence[Var]) -> list[Var]:
        return [self.fresh(value.type) for value in values]

    def function(self, signature: Signature) -> None:
        arguments = [self.fresh(type) for type in [LOG, "index", "index", *signature.inputs]]
        visibility = "" if signature.name == "main" else "private "
        head = f"@{signature.name}({declared(arguments)}) -> ({listed(signature.results)})"
        self.write(f"func.func {visibility}{head} {{", f"def {signature.name}({names(arguments)}):")
        self.signature, self.fuel = signature, arguments[1]
        self.may_recurse = self.rng.random() < 0.25
        with self.inside(*arguments):
            for name in self.globals if signature.name == "main" else ():
                if self.rng.random() < 0.7:  # What the call before has left.
                    self.observe(self.load(name))
            self.statements(6 if signature.name == "main" else 3, blocks=self.rng.random() < 0.3)
            self.leave()
        self.write("}")
        self.functions.append(signature)

    def leave(self) -> None:
        values = [self.pick(type) for type in self.signature.results]
        self.write(f"return {typed(values)}", f"return {names(values)}")

    def statements(self, most: int, blocks: bool = False) -> None:
        """`blocks` is whether `cf` branches may be used, which is so outside `scf` regions."""
        plain = [self.add, self.add, self.update, self.update, self.view, self.reshape, self.other]
        plain += [self.load, self.store, self.store, self.update_global] * bool(self.globals)
        calls = [self.call] * 2 * bool(self.functions) + [self.recurse] * self.may_recurse
        nested = [self.branch, self.for_loop] * 2 + [self.while_loop, self.branch_without_results]
        jumps = [self.diamond, self.jump_loop, self.early_return] * 2 * blocks
        choices: list[Callable[[], None]] = plain + calls + (nested + jumps) * (self.depth < 3)
        for _ in range(self.rng.randint(most // 2, most)):
            outer = len(self.scope)
            self.rng.choice(choices)()
            # What the statement made, and an old value, which it may have read or written.
            for some in (self.scope[outer:], self.scope[:outer]):
                tensors = [value for value in some if value.type.startswith("tensor")]
                if tensors and self.rng.random() < 0.3:
                    self.observe(self.pick(self.rng.choice(tensors).type, among=some))

    def body(self, types: Sequence[Var], blocks: bool = False) -> list[Var]:
        self.statements(self.rng.choice([1, 3]), blocks)
        return [self.pick(value.type) for value in types]

    def call(self, callee: Signature | None = None, fuel: Var | None = None) -> list[Var]:
        callee = callee or self.rng.choice(self.functions)
        given = [
            self.scope[0],
            fuel or self.below(2),
            self.pick("index"),
            *map(self.pick, callee.inputs),
        ]
        results = [self.fresh(type) for type in callee.results]
        type = f"({types_of(given)}) -> ({types_of(results)})"
        self.write(
            f"{listed(results)} = func.call @{callee.name}({listed(given)}) : {type}",
            f"{names(results)}= {callee.name}({names(given)})",
        )
        self.scope += results
        return results

    def recurse(self) -> None:
        def deeper() -> list[Var]:
            self.call(self.signature, self.arithmetic("subi", "{} - {}", self.fuel, self.number(1)))
            return self.body(results)

        self.may_recurse = False
        results = [self.fresh(type) for type in self.signature.results]
        more = self.compare("ne", "!=", self.fuel, self.number(0))
        self.if_else(more, results, [deeper, lambda: self.body(results)])

    def branch(self) -> None:
        results = [self.fresh(type) for type in self.some_types()]
        self.if_else(self.condition(), results, [lambda: self.body(results)] * 2)

    def branch_without_results(self) -> None:
        flag = self.condition()
        arms = [(f"scf.if {flag} {{", f"if {flag.name}:"), ("} else {", "else:")]
        for opening in arms[: self.rng.randint(1, 2)]:
            self.write(*opening)
            with self.inside():
                self.statements(1)
                self.observe(self.pick(self.rng.choice(self.types)))
        self.write("}")

    def for_loop(self) -> None:
        initial, trips = self.some_values(), self.below(4)
        carried, results, step = self.like(initial), self.like(initial), self.fresh("index")
        pairs = listed([f"{each} = {value}" for each, value in zip(carried, initial, strict=True)])
        bounds = f"{self.number(0)} to {trips} step {self.number(1)}"
        self.assign(carried, initial)
        loop = f"scf.for {step} = {bounds} iter_args({pairs}) -> ({types_of(results)})"
        self.write(
            f"{listed(results)} = {loop} {{",
            f"for {step.name} in range({trips.name}):",
        )
        with self.inside(step, *carried):
            values = self.body(carried)
            self.write(f"scf.yield {typed(values)}")
            self.assign(carried, values)
        self.write("}")
        self.assign(results, carried)
        self.scope += results

    def while_loop(self) -> None:
        initial = [self.below(4), *self.some_values()]
        before = self.like(initial)
        is_plain = self.rng.random() < 0.5
        after = (
            self.like(before) if is_plain else list(map(self.fresh, ["index", *self.some_types()]))
        )
        results = self.like(after)
        pairs = listed([f"{each} = {value}" for each, value in zip(before, initial, strict=True)])
        self.assign(before, initial)
        type = f"({types_of(before)}) -> ({types_of(after)})"
        self.write(f"{listed(results)} = scf.while ({pairs}) : {type} {{", "while True:")
        with self.inside(*before):
            values = self.body(after[1:])
            values = before if is_plain else [before[0], *values]
            more = self.compare("ne", "!=", before[0], self.number(0))
            self.assign(after, values)
            self.write(f"scf.condition({more}) {typed(values)}", f"if not {more.name}: break")
        self.write(f"}} do {{ ^bb0({declared(after)}):")
        with self.inside(*after):
            values = [self.arithmetic("subi", "{} - {}", after[0], self.number(1))]
            values += self.body(before[1:])
            self.write(f"scf.yield {typed(values)}")
            self.assign(before, values)
        self.write("}")
        self.assign(results, after)
        self.scope += results

    def labels(self, count: int) -> list[str]:
        return [f"^{self.fresh('').name}" for _ in range(count)]

    def diamond(self) -> None:
        """One side runs statements; the other passes its values straight to the join."""
        flag, direct, (side, join) = self.condition(), self.some_values(), self.labels(2)
        results = self.like(direct)
        self.assign(results, direct)
        self.write(f"cf.cond_br {flag}, {side}, {join}({typed(direct)})")
        self.write(f"{side}:", f"if {flag.name}:")
        with self.inside():
            values = self.body(results, blocks=True)
            self.write(f"cf.br {join}({typed(values)})")
            self.assign(results, values)
        self.write(f"{join}({declared(results)}):")
        self.scope += results

    def jump_loop(self) -> None:
        initial, (head, body, done) = [self.below(4), *self.some_values()], self.labels(3)
        carried = self.like(initial)
        self.assign(carried, initial)
        self.write(f"cf.br {head}({typed(initial)})")
        self.write(f"{head}({declared(carried)}):")
        self.scope += carried
        more = self.compare("ne", "!=", carried[0], self.number(0))
        self.write(f"cf.cond_br {more}, {body}, {done}")
        self.write(f"{body}:", f"while {carried[0].name}:")
        with self.inside():
            values = [self.arithmetic("subi", "{} - {}", carried[0], self.number(1))]
            values += self.body(carried[1:], blocks=True)
            self.write(f"cf.br {head}({typed(values)})")
            self.assign(carried, values)
        self.write(f"{done}:")

    def early_return(self) -> None:
        flag, (out, on) = self.condition(), self.labels(2)
        self.write(f"cf.cond_br {flag}, {out}, {on}")
        self.write(f"{out}:", f"if {flag.name}:")
        with self.inside():
            self.statements(1)
            self.leave()
        self.write(f"{on}:")


def generate(seed: int, stateful: bool = False) -> Program:
    return _Generator(seed, stateful).program()
