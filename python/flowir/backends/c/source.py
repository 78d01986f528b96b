"""A function of linalg ops as C: a kernel that calls one loop nest for each op."""

from mlir import ir

from flowir.backends.c.scalars import PRELUDE, c_type, expression, literal
from flowir.backends.function import Constant, Function, Unsupported
from flowir.backends.storage import Pointer, Storage, needs_no_step, row_major_strides
from flowir.backends.system_compiler import c_identifier
from flowir.ir import defining_op
from flowir.ir.generics import Generic, uniform_value
from flowir.ir.values import element_type, is_tensor
from flowir.symbolic.polynomial import Size, product, terms_of


def _size(size: Size) -> str:
    terms = [
        " * ".join(
            [f"words[{word}]" for word in words] + [str(factor)] * (factor != 1 or not words)
        )
        for words, factor in terms_of(size)
    ]
    return terms[0] if len(terms) == 1 else f"({' + '.join(terms)})"


def _block(head: str, lines: list[str]) -> list[str]:
    return [f"{head} {{", *(f"  {line}" for line in lines), "}"]


def _call(name: str, arguments: list[str]) -> str:
    line = f"{name}({', '.join(arguments)})"
    return line if len(line) < 90 else f"{name}(\n      " + ",\n      ".join(arguments) + ")"


class _LoopNest:
    """The parameters and the body of the C function for one op."""

    def __init__(self, function: Function, view: Generic) -> None:
        self._function, self._view = function, view
        self.parameters = ["const int64_t *restrict words"]
        self.tensors: list[ir.Value] = []
        self._names: dict[ir.Value, str] = {}
        self._setup: list[str] = []
        self._inner: list[str] = []
        for number, operand in enumerate(view.inputs):
            if view.reads(number):
                self._define(view.arguments[number], self._read_input(number, operand), self._inner)
        stores = [self._prepare_result(number) for number in range(len(view.inits))]
        for op in view.body:
            self._translate(op, self._inner)
        lines = self._inner + [
            f"{store} = {self._name(value)};"
            for store, value in zip(stores, view.yielded, strict=True)
        ]
        for loop in reversed(range(view.loop_count)):
            if loop not in view.unit_loops:
                head = f"for (int64_t i{loop} = 0; i{loop} < {self._extent(loop)}; ++i{loop})"
                lines = _block(head, lines)
        self.lines = self._setup + lines

    def _extent(self, loop: int) -> str:
        view = self._view
        number = next(n for n in reversed(range(len(view.operands))) if loop in view.loops[n])
        return _size(
            self._function.sizes.dim(view.operands[number], view.loops[number].index(loop))
        )

    def _pointer(self, name: str, tensor: ir.Value, qualifier: str = "const ") -> str:
        self.parameters.append(f"{qualifier}{c_type(element_type(tensor))} *restrict {name}")
        self.tensors.append(tensor)
        return name

    def _offset(self, number: int) -> str:
        strides = row_major_strides(self._function.sizes.shape(self._view.operands[number]))
        terms = [
            f"i{loop}" if stride == 1 else f"i{loop} * {_size(stride)}"
            for loop, stride in zip(self._view.loops[number], strides, strict=True)
            if self._view.varies(loop)
        ]
        return " + ".join(terms) or "0"

    def _read_input(self, number: int, operand: ir.Value) -> str:
        if not is_tensor(operand):
            return self._name(operand)
        if (fill := uniform_value(operand)) is not None:
            return literal(fill, element_type(operand))
        return f"{self._pointer(f'in{number}', operand)}[{self._offset(number)}]"

    def _prepare_result(self, number: int) -> str:
        """Start the result from its init where that matters, and give its current element."""
        view, init = self._view, self._view.inits[number]
        position = view.input_count + number
        out = self._pointer(f"out{number}", view.op.results[number], qualifier="")
        element = f"{out}[{self._offset(position)}]"
        if not view.overwrites(position):
            fill = uniform_value(init)
            start = (
                f"{self._pointer(f'init{number}', init)}[i]"
                if fill is None
                else literal(fill, element_type(init))
            )
            count = _size(product(self._function.sizes.shape(init)))
            self._setup += _block(
                f"for (int64_t i = 0; i < {count}; ++i)", [f"{out}[i] = {start};"]
            )
            if view.reads(position):
                self._define(view.arguments[position], element, self._inner)
        return element

    def _define(self, value: ir.Value, text: str, lines: list[str]) -> None:
        self._names[value] = name = f"v{len(self._names)}"
        lines.append(f"const {c_type(value.type)} {name} = {text};")

    def _translate(self, op: ir.Operation, lines: list[str]) -> None:
        if op.name == "linalg.index":
            loop = op.attributes["dim"].value
            text = "0" if loop in self._view.unit_loops else f"i{loop}"
        elif op.name == "tensor.dim":
            text = _size(self._function.sizes.index(op.result))
        elif len(op.regions) or any(map(is_tensor, op.operands)):
            raise Unsupported(f"there is no C for '{op.name}'")
        else:
            text = expression(op, [self._name(operand) for operand in op.operands])
        self._define(op.result, text, lines)

    def _name(self, value: ir.Value) -> str:
        """The variable of a scalar. One from outside the op is computed before the loops."""
        if value not in self._names:
            if (op := defining_op(value)) is not None:
                self._translate(op, self._setup)
            else:
                word = f"words[{self._function.word(value)}]"
                is_float = isinstance(value.type, ir.FloatType)
                text = f"FROM_WORD({c_type(value.type)}, {word})" if is_float else word
                self._define(value, text, self._setup)
        return self._names[value]


class SourceFile:
    """The C for a batch of functions. Equal loop nests are written once."""

    def __init__(self) -> None:
        self._nests: dict[tuple[str, ...], str] = {}
        self._definitions: list[str] = []
        self._kernel_count = 0

    def text(self) -> str:
        return "\n".join([PRELUDE, *self._definitions])

    def add(self, function: Function) -> str:
        """Write the kernel for a function and give its name, or raise `Unsupported`."""
        if not function.has_body:
            raise Unsupported("there is nothing to translate")
        views = [_computation(op) for op in function.ops if not needs_no_step(op)]
        nests = [_LoopNest(function, view) for view in views]
        storage = Storage(function, [(view.operands, list(view.op.results)) for view in views])
        constants = list(function.constants.values())

        def address(place: Pointer | Constant) -> str:
            if isinstance(place, Constant):
                return f"constants[{[c.name for c in constants].index(place.name)}]"
            offset = f" + {_size(place.offset)}" if place.offset != 0 else ""
            return f"(void *)(words[{place.word}]{offset})"

        arguments = [["words", *(address(storage[t]) for t in nest.tensors)] for nest in nests]
        copies = [
            [address(buffer), address(storage[tensor]), _size(storage.bytes_of(tensor))]
            for tensor, buffer in storage.copies
        ]
        lines = [f"{_call(self._share(n), a)};" for n, a in zip(nests, arguments, strict=True)]
        lines += [f"{_call('memcpy', copy)};" for copy in copies]
        name = c_identifier(function.symbol, self._kernel_count)
        self._kernel_count += 1
        head = f"const char *{name}(void *const *constants, const int64_t *words)"
        self._definitions.append("\n".join([*_block(head, [*lines, "return NULL;"]), ""]))
        return name

    def _share(self, nest: _LoopNest) -> str:
        key = (*nest.parameters, *nest.lines)
        if key not in self._nests:
            self._nests[key] = name = f"loops{len(self._nests)}"
            head = _call(f"static void {name}", nest.parameters)
            self._definitions.append("\n".join([*_block(head, nest.lines), ""]))
        return self._nests[key]


def _computation(op: ir.Operation) -> Generic:
    view = Generic.of(op)
    if view is None:
        raise Unsupported(f"'{op.name}' is not an elementwise op or a reduction")
    return view
