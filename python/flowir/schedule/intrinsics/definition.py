"""An intrinsic, and the checks that its two functions fit each other."""

from dataclasses import dataclass

from mlir import ir

from flowir.analysis.aliases import root_of
from flowir.errors import ScheduleError
from flowir.ir import run_pipeline, walk
from flowir.ir.diagnostics import verification_error
from flowir.ir.values import DYNAMIC
from flowir.schedule import blocks, sources
from flowir.schedule.analysis.effects import effects_in
from flowir.schedule.analysis.structure import BLOCK, body_of, statements
from flowir.schedule.linalg_loops import is_structured, lower_to_loops


@dataclass(frozen=True, repr=False)
class Intrinsic:
    """Two functions with the same arguments, as MLIR text.

    `description` says what a tile computes, in plain loops. `implementation` computes the same.
    """

    name: str
    description: str
    implementation: str

    def __repr__(self) -> str:
        return f"<Intrinsic {self.name}>"


def text_of(module: ir.Module) -> str:
    """A module as text, in the one form that keeps the names of loop variables for messages."""
    return str(module.operation.get_asm(enable_debug_info=True, print_generic_op_form=True))


def tile_type(shape: list[int], element: ir.Type) -> ir.Type:
    """The type of a tile anywhere in a row-major buffer."""
    strides = [DYNAMIC] * (len(shape) - 1) + [1] * bool(shape)
    return ir.MemRefType.get(shape, element, ir.StridedLayoutAttr.get(DYNAMIC, strides))


class LoadedIntrinsic:
    """An intrinsic's functions in the current context.

    The description's body is one block, `pattern`. The implementation takes tiles at any base.
    """

    def __init__(self, intrinsic: Intrinsic) -> None:
        self.name = intrinsic.name
        texts = (intrinsic.description, intrinsic.implementation)
        self._modules = [sources.load(text.encode(), ir.Context.current) for text in texts]
        self.description = self._only_function(self._modules[0], "description")
        self.implementation = self._only_function(self._modules[1], "implementation")
        self._check_arguments()
        self._accept_any_base()
        run_pipeline(self.description, ["lower-affine"])
        for op in walk(self.description):
            if is_structured(op):
                lower_to_loops(op)
        self.written = _written_arguments(self.description)
        if not self.written:
            raise self._error("the description writes none of its arguments")
        if extra := _written_arguments(self.implementation) - self.written:
            cause = f"the implementation writes argument {min(extra)}, and the description does not"
            raise self._error(cause)
        self.pattern = blocks.make_block("pattern", statements(body_of(self.description)))

    def _error(self, cause: str) -> ScheduleError:
        return ScheduleError(f"intrinsic '{self.name}': {cause}")

    def _only_function(self, module: ir.Module, role: str) -> ir.Operation:
        ops = [op.operation for op in module.body.operations]
        if len(ops) != 1 or ops[0].name != "func.func" or len(ops[0].regions[0].blocks) != 1:
            raise self._error(f"the {role} must be just one function, with one block")
        if ops[0].opview.type.results:
            raise self._error(f"the {role} must write to an argument, not return a result")
        for op in walk(ops[0], ("func.call", BLOCK)):
            raise self._error(f"the {role} may not hold a '{op.name}'")
        for effect in effects_in(ops[0]):
            if effect.buffer is None:
                raise self._error(f"the {role} has '{effect.op.name}', whose effect is not known")
        return ops[0]

    def _check_arguments(self) -> None:
        wanted, given = (op.opview.type.inputs for op in (self.description, self.implementation))
        if len(wanted) != len(given):
            counts = f"{len(wanted)} arguments, and the implementation {len(given)}"
            raise self._error(f"the description has {counts}")
        for number, (first, second) in enumerate(zip(wanted, given, strict=True)):
            is_tile = isinstance(first, ir.MemRefType) and first.has_static_shape
            if not is_tile and not isinstance(first, ir.FloatType | ir.IntegerType | ir.IndexType):
                cause = f"argument {number} must be a scalar or a memref of static shape"
                raise self._error(f"{cause}, not {first}")
            if _without_layout(first) != _without_layout(second):
                cause = f"argument {number} is {first} in the description"
                raise self._error(f"{cause} and {second} in the implementation")

    def _accept_any_base(self) -> None:
        """A tile is a part of a larger buffer, so a plain memref type stands for a strided one."""
        arguments = list(body_of(self.implementation).arguments)
        for number, argument in enumerate(arguments):
            type = argument.type
            if isinstance(type, ir.MemRefType) and type == _without_layout(type):
                argument.set_type(tile_type(type.shape, type.element_type))
            elif isinstance(type, ir.MemRefType) and not _has_any_base(type):
                raise self._error(f"argument {number} must be strided with 'offset: ?', not {type}")
        signature = ir.FunctionType.get([argument.type for argument in arguments], [])
        self.implementation.attributes["function_type"] = ir.TypeAttr.get(signature)
        if error := verification_error(self.implementation):
            raise self._error(
                "the implementation depends on its arguments' layout; "
                f"give them one like 'strided<[?, 1], offset: ?>' ({error})"
            )


def _without_layout(type: ir.Type) -> ir.Type:
    is_buffer = isinstance(type, ir.MemRefType)
    return ir.MemRefType.get(type.shape, type.element_type) if is_buffer else type


def _has_any_base(type: ir.MemRefType) -> bool:
    return isinstance(type.layout, ir.StridedLayoutAttr) and type.layout.offset == DYNAMIC


def _written_arguments(function: ir.Operation) -> set[int]:
    roots = {root_of(effect.buffer) for effect in effects_in(function) if effect.writes}
    return {n for n, argument in enumerate(body_of(function).arguments) if argument in roots}
