"""The base class of passes that are written in Python."""

import re
from collections.abc import Sequence
from typing import Any, ClassVar

from mlir import ir

from flowir.ir.needs import NEEDS, Form
from flowir.ir.options import options_of

PASSES: dict[str, type["Pass"]] = {}
"""Every pass that has been defined with a flag, by that flag."""


class Pass:
    """A pass: a frozen dataclass whose fields are its options and whose docstring is its help.

    `class Foo(Pass, flag="foo")` also makes it `flowir-opt --foo`. With
    `needs="buffers"` or another form of IR, it warns if it is given an earlier one.
    """

    flag: ClassVar[str | None] = None
    needs: ClassVar[Form | None] = None

    def __init_subclass__(
        cls, flag: str | None = None, needs: Form | None = None, **arguments: Any
    ) -> None:
        super().__init_subclass__(**arguments)
        if needs is not None and needs not in NEEDS:
            raise ValueError(f"a pass needs one of {', '.join(NEEDS)}, not {needs!r}")
        cls.flag, cls.needs = flag, needs or cls.needs
        if flag is None:
            return
        if not re.fullmatch(r"[a-zA-Z0-9][\w-]*", flag, re.ASCII):
            raise ValueError(f"a pass flag is made of letters, digits and dashes, not {flag!r}")
        # The same class may come again, from a notebook cell or a file that is loaded twice.
        taken = PASSES.get(flag, cls)
        if taken.__qualname__ != cls.__qualname__:
            raise ValueError(f"the flag '{flag}' belongs to {taken.__module__}.{taken.__name__}")
        PASSES[flag] = cls

    def __post_init__(self) -> None:
        for option in options_of(self.__class__):
            option.check(getattr(self, option.field))

    def run(self, op: ir.Operation) -> None:
        """Transform `op`, usually a module. Its context and an unknown location are entered."""
        raise NotImplementedError(f"{type(self).__name__} must define run()")


Pipeline = Sequence["Pass | str | Pipeline"]
"""Python passes, strings in upstream's pipeline syntax, and lists of the same."""


class Composite(Pass):
    """A pass that only runs others, which a pass manager may therefore hold in its place."""

    is_open: ClassVar[bool] = True

    @property
    def anchor(self) -> str | None:
        """The name of the child ops that the passes run on, if not on the op itself."""
        return None

    def passes(self) -> Pipeline:
        raise NotImplementedError(f"{type(self).__name__} must define passes()")


def name_of(step: Pass | str) -> str:
    """A step of a pipeline, as messages call it."""
    if isinstance(step, Composite) and step.anchor:
        return f"{step.anchor}({','.join(map(name_of, steps_of(step.passes())))})"
    return step if isinstance(step, str) else step.flag or type(step).__name__


def steps_of(pipeline: Pass | str | Pipeline) -> list[Pass | str]:
    """A pipeline without its inner lists."""
    if isinstance(pipeline, Pass | str):
        return [pipeline]
    if not isinstance(pipeline, Sequence) or isinstance(pipeline, bytes):
        raise TypeError(f"a pipeline holds pass instances, strings and lists, not {pipeline!r}")
    return [step for inner in pipeline for step in steps_of(inner)]
