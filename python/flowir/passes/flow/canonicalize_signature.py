"""Edit the arguments and results of a dispatch, whether or not it has been outlined."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from mlir import ir

from flowir.dialects import flow
from flowir.ir import erase, replace, terminator
from flowir.passes.flow.dead_results import prune, reorder_arguments

_REUSABLE = "flow.reusable"

Call: TypeAlias = flow.DispatchRegionOp | flow.DispatchOp


@dataclass(frozen=True)
class Shrink:
    """What to take out of a dispatch. Arguments and results go by their present numbers."""

    dropped_results: frozenset[int] = frozenset()
    merged_results: Mapping[int, int] = field(default_factory=dict)
    """A result that goes, and the result that replaces it."""
    forwarded_results: Mapping[int, int] = field(default_factory=dict)
    """A result that goes, and the argument that replaces it."""
    dropped_arguments: frozenset[int] = frozenset()
    """Arguments that the body does not use any more."""


@dataclass
class Dispatch:
    """A body with all its calls. A dispatch region is its own only call."""

    owner: flow.DispatchRegionOp | flow.ExecutableOp
    calls: dict[ir.Operation, Call]

    @property
    def block(self) -> ir.Block:
        return self.owner.body.blocks[0]

    @property
    def returned(self) -> list[ir.Value]:
        return list(terminator(self.block).operands)

    def is_tied(self, argument: int) -> bool:
        """Whether any call computes a result in the buffer of this argument."""
        return any(argument in list(call.tied_operands) for call in self.calls.values())

    def reusable(self) -> list[set[int]]:
        """For each result, the arguments whose buffer it may be given."""
        return [
            set(attributes[_REUSABLE]) if _REUSABLE in attributes else set()
            for attributes in self._dictionaries("res_attrs")
        ]

    def set_reusable(self, reusable: Sequence[set[int]]) -> None:
        dictionaries = self._dictionaries("res_attrs")
        for attributes, arguments in zip(dictionaries, reusable, strict=True):
            attributes.pop(_REUSABLE, None)
            if arguments:
                attributes[_REUSABLE] = ir.DenseI64ArrayAttr.get(sorted(arguments))
        self._set_dictionaries("res_attrs", dictionaries)

    def _dictionaries(self, name: str) -> list[dict[str, ir.Attribute]]:
        if name not in self.owner.attributes:
            return []
        return [{each.name: each.attr for each in entry} for entry in self.owner.attributes[name]]

    def _set_dictionaries(self, name: str, entries: Sequence[dict[str, ir.Attribute]]) -> None:
        if any(entries):
            self.owner.attributes[name] = ir.ArrayAttr.get(list(map(ir.DictAttr.get, entries)))
        elif name in self.owner.attributes:
            del self.owner.attributes[name]

    def shrink(self, change: Shrink, matched: Call) -> list[ir.Value | None]:
        """Change the body and rebuild every call. Gives the values that replace `matched`."""
        block, returned = self.block, self.returned
        gone = {*change.dropped_results, *change.merged_results, *change.forwarded_results}
        results = [n for n in range(len(returned)) if n not in gone]
        arguments = [n for n in range(len(block.arguments)) if n not in change.dropped_arguments]

        end = terminator(block)
        flow.ReturnOp([returned[n] for n in results], loc=end.location, ip=ir.InsertionPoint(end))
        erase(end)
        prune(block)
        reorder_arguments(block, arguments)
        if isinstance(self.owner, flow.ExecutableOp):
            self._update_signature(arguments, results)

        calls = list(self.calls.values())
        self.calls.clear()
        for call in calls:
            if call != matched:
                replace(call, self._rebuild(call, change, arguments, results))
        # Last, since one call may feed another and replacing it changes that one's arguments.
        return self._rebuild(matched, change, arguments, results)

    def _update_signature(self, arguments: list[int], results: list[int]) -> None:
        inputs = [argument.type for argument in self.block.arguments]
        type = ir.FunctionType.get(inputs, [value.type for value in self.returned])
        self.owner.attributes["function_type"] = ir.TypeAttr.get(type)
        self.set_reusable(
            [{new for new, old in enumerate(arguments) if old in each} for each in self.reusable()]
        )
        for name, kept in (("arg_attrs", arguments), ("res_attrs", results)):
            if dictionaries := self._dictionaries(name):
                self._set_dictionaries(name, [dictionaries[number] for number in kept])

    def _rebuild(
        self, call: Call, change: Shrink, arguments: list[int], results: list[int]
    ) -> list[ir.Value | None]:
        operands, dims = list(call.arguments), flow.dims_by_result(call)
        numbers = {old: new for new, old in enumerate(arguments)} | {flow.UNTIED: flow.UNTIED}
        types = [call.results[number].type for number in results]
        rest = (
            [operands[number] for number in arguments],
            [size for number in results for size in dims[number]],
            [numbers[call.tied_operands[number]] for number in results],
        )
        with ir.InsertionPoint(call), call.location:
            if isinstance(call, flow.DispatchOp):
                new = flow.DispatchOp(types, call.callee, *rest)
            else:
                new = flow.DispatchRegionOp(types, *rest)
                self.block.append_to(new.body)
        for name, attribute in call.attributes.items():
            if name not in new.attributes:
                new.attributes[name] = attribute
        self.calls[new.operation] = new

        values = dict(zip(results, new.results, strict=True))
        values |= {gone: values[kept] for gone, kept in change.merged_results.items()}
        values |= {gone: operands[kept] for gone, kept in change.forwarded_results.items()}
        return [values.get(number) for number in range(len(call.results))]
