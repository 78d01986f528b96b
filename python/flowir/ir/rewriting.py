"""Apply patterns with the greedy driver of `mlir.rewrite`, and turn their mistakes into errors."""

from collections import Counter
from collections.abc import Sequence
from ctypes import c_bool, c_size_t
from typing import ClassVar

from mlir import ir, rewrite

from flowir.errors import CompileError, FlowIRError
from flowir.ir import bridge
from flowir.ir.custom import custom_op
from flowir.ir.diagnostics import (
    describe_exception,
    diagnostic_of,
    error_at,
    verification_error,
    verifies_each_pass,
    verify_after,
)
from flowir.ir.editing import replace
from flowir.ir.erasure import Edits, editing, erase, previous_address
from flowir.ir.passes import Pass
from flowir.ir.patterns import NoMatch, Pattern
from flowir.ir.queries import AnyOp, defining_op, is_dead, is_within
from flowir.ir.remarks import explain, is_explaining

# Patterns that pass these limits are taken never to converge.
_MAX_SWEEPS = 100
_MAX_REWRITES = 10_000
_MAX_REWRITES_PER_OP = 20

_count_ops = bridge.function("flowirCountOps", c_size_t, bridge.Handle)
_is_isolated = bridge.function("flowirIsIsolatedFromAbove", c_bool, bridge.Handle)


def apply_patterns(op: AnyOp | ir.Module, patterns: Sequence[Pattern]) -> bool:
    """Rewrite the ops inside a module or function until no pattern applies, and erase dead ops.

    Earlier patterns are tried first. Nothing is folded. Returns whether any pattern applied.
    """
    root = op.operation
    if not _is_isolated(root):
        raise ValueError(f"patterns run on an op that is isolated from above, not '{root.name}'")
    with root.context, editing(root, by_patterns=True) as edits:
        return _Driver(edits, patterns).run()


class PatternPass(Pass):
    """A pass that applies `patterns` until none matches."""

    patterns: ClassVar[Sequence[Pattern]] = ()

    def run(self, op: ir.Operation) -> None:
        apply_patterns(op, self.patterns)


class _Driver:
    def __init__(self, edits: Edits, patterns: Sequence[Pattern]) -> None:
        self.edits = edits
        self.root = edits.root
        self.applied: Counter[str] = Counter()
        self.limit = _MAX_REWRITES + _MAX_REWRITES_PER_OP * _count_ops(self.root)
        self.last: tuple[str, ir.Location] | None = None
        self.refusals: set[object] | None = set() if is_explaining("patterns") else None
        """Those that were explained. Each sweep meets them again."""
        self.patterns: dict[str, list[Pattern]] = {}
        for each in patterns:
            if not isinstance(each, Pattern):
                raise TypeError(f"{each!r} is not a pattern; decorate it with @pattern(...)")
            for name in each.roots:
                self.patterns.setdefault(name, []).append(each)
        self.has_custom_roots = any("::" in name for name in self.patterns)

    def run(self) -> bool:
        native = rewrite.RewritePatternSet()
        for name in dict.fromkeys("func.call" if "::" in key else key for key in self.patterns):
            native.add(name, self._visit)
        config = rewrite.GreedyRewriteConfig()
        config.enable_folding = config.enable_constant_cse = False
        config.region_simplification_level = rewrite.GreedySimplifyRegionLevel.DISABLED
        config.use_top_down_traversal = True
        config.max_iterations = _MAX_SWEEPS
        try:
            rewrite.apply_patterns_and_fold_greedily(self.root, native.freeze(), config)
        except RuntimeError:
            if self.last is None:
                raise
            raise self._divergence() from None
        if self.applied and verifies_each_pass():
            names = " or ".join(f"'{name}'" for name in self.applied)
            verify_after(self.root, f"pattern {names}")
        return bool(self.applied)

    def _visit(self, op: AnyOp, rewriter: rewrite.PatternRewriter) -> bool:
        """Upstream's callback, which returns a false value if it changed the IR.

        Upstream does not hear of ops that Python builds, and would need one sweep of the whole
        program for each step of a chain of rewrites. So those steps are followed up here.
        """
        edits = self.edits
        changed = self._rewrite(op.operation)
        while edits.touched:
            neighbour = edits.touched.pop()
            if not is_within(neighbour, self.root):
                continue
            if is_dead(neighbour):
                erase(neighbour)
            else:
                self._rewrite(neighbour)
        edits.check_unused()
        while edits.buried:
            rewriter.erase_op(edits.buried.pop())  # Takes it off upstream's worklist too.
        return not changed

    def _rewrite(self, op: ir.Operation) -> bool:
        name = op.name
        patterns = self.patterns.get(name, [])
        if name == "func.call" and self.has_custom_roots and (custom := custom_op(op)):
            patterns = self.patterns.get(custom.name, []) + patterns
        for each in patterns:
            location = op.location
            try:
                applied = self._apply(each, op)
            except FlowIRError as error:
                where, cause = diagnostic_of(error)
                culprit = f"pattern '{each.name}' on '{name}'"
                raise error_at(where or location, f"{cause} (in {culprit})") from error
            except Exception as error:
                cause = f"pattern '{each.name}' on '{name}' raised {describe_exception(error)}"
                raise error_at(location, cause) from error
            if applied:
                self.applied[each.name] += 1
                self.last = name, location
                if self.applied.total() > self.limit:
                    raise self._divergence()
                return True
        return False

    def _apply(self, each: Pattern, op: ir.Operation) -> bool:
        """Try one pattern on one op, and check everything that it did."""
        self.edits.fence, buried = previous_address(op), len(self.edits.buried)
        with ir.InsertionPoint(op), op.location:
            result = each.rewrite(op.opview)
        self.edits.check_unused(buried)
        if len(self.edits.buried) > buried and not is_within(op, self.root):
            raise CompileError("the matched op was erased; return its replacement, or [], instead")
        built = self._built_before(op)
        if isinstance(result, NoMatch):
            touched = len(self.edits.touched)
            for new in built:
                erase(new)
            del self.edits.touched[touched:]
            if self.refusals is not None:
                self._explain(each, op, result)
            return False
        in_place = isinstance(result, AnyOp) and result.operation == op
        if in_place:
            built.insert(0, op)
        for new in built:
            if error := verification_error(new):
                raise CompileError(f"invalid IR: {diagnostic_of(error)[1]}")
        if not in_place:
            replace(op, self._replacements(op, result, built))
        self.edits.touched.extend(built)
        return True

    def _explain(self, each: Pattern, op: ir.Operation, refusal: NoMatch) -> None:
        assert self.refusals is not None
        key = hash(op), op.name, each.name, str(refusal.reason)
        if key not in self.refusals and (is_explaining("all-patterns") or not each.is_built_in):
            self.refusals.add(key)
            cause = f": {refusal.reason}" if refusal.reason else ""
            explain("patterns", op, f"'{each.name}' does not match '{op.name}'{cause}")

    def _built_before(self, op: ir.Operation) -> list[ir.Operation]:
        """The ops that the pattern put before `op`, last first."""
        built, fence = [], self.edits.fence
        while (address := previous_address(op)) and address != fence:
            op = bridge.operation_at(address)
            built.append(op)
        # If the pattern moved either op, new ops cannot be told from old ones.
        return built if address == fence else []

    def _replacements(
        self, op: ir.Operation, result: object, built: list[ir.Operation]
    ) -> list[ir.Value | None]:
        if isinstance(result, AnyOp):
            result = result.results
        values = [result] if isinstance(result, ir.Value) else result
        if not isinstance(values, Sequence) or not all(
            value is None or isinstance(value, ir.Value) for value in values
        ):
            wanted = "NoMatch(...), replacement values or an op"
            raise CompileError(f"a pattern must return {wanted}, not {result!r}")
        for value in filter(None, values):
            source = defining_op(value)
            if source is not None and (is_within(source, op) or not is_within(source, self.root)):
                raise CompileError("a replacement is defined by the matched op, or is not inserted")
        results = set(op.results)
        if any(operand in results for new in built for operand in new.operands):
            raise CompileError("a new op uses a result of the op that it replaces")
        return list(values)

    def _divergence(self) -> CompileError:
        assert self.last is not None
        name, location = self.last
        (_, most), *_ = self.applied.most_common(1)
        busiest = " and ".join(f"'{n}'" for n, count in self.applied.items() if 4 * count >= most)
        total = self.applied.total()
        cause = f"rewriting does not converge: pattern {busiest} still matches '{name}'"
        return error_at(location, f"{cause} after {total} rewrites")
