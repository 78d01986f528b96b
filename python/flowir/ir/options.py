"""The typed options of a pass: its dataclass fields, as the command line sees them."""

import dataclasses
import inspect
import sys
import types
import typing
from dataclasses import dataclass
from typing import Any, Literal

_BOOLEANS = {"": True, "true": True, "1": True, "false": False, "0": False}


@dataclass(frozen=True)
class Option:
    """A field of type bool, int, float, str, a `Literal`, a tuple of those, or one of them or None.

    Its help text is the field's `metadata["help"]`.
    """

    field: str
    type: Any
    default: Any
    help: str

    @property
    def flag(self) -> str:
        return self.field.replace("_", "-")

    @property
    def kind(self) -> str:
        """The type, in words."""
        return _describe(self.type) or ""

    def check(self, value: object) -> None:
        """Refuse a value that is not of the option's type."""
        if not _fits(value, self.type):
            is_choice = typing.get_origin(self.type) is Literal
            error = ValueError if is_choice else TypeError
            raise error(f"option '{self.field}' must be {self.kind}, not {value!r}")

    def show(self, value: object) -> str:
        """The text that `parse` reads as `value`."""
        if isinstance(value, tuple | list):
            return ",".join(map(self.show, value))
        if isinstance(value, bool):
            return str(value).lower()
        return "" if value is None else str(value)

    def parse(self, text: str) -> object:
        """The value that `text` stands for on the command line."""
        if not text and _fits(None, self.type) and _without_none(self.type) is not bool:
            return None
        try:
            return _parse(text, self.type)
        except (KeyError, ValueError):
            raise ValueError(f"option '{self.flag}' must be {self.kind}, not {text!r}") from None


def _without_none(annotation: Any) -> Any:
    if typing.get_origin(annotation) in (types.UnionType, typing.Union):
        members = [member for member in typing.get_args(annotation) if member is not type(None)]
        if len(members) == 1:
            return members[0]
    return annotation


def _describe(annotation: Any) -> str | None:
    annotation = _without_none(annotation)
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is Literal:
        return "one of " + ", ".join(map(str, arguments))
    if origin is tuple and arguments[1:] == (...,):
        return (element := _describe(arguments[0])) and f"tuple of {element}"
    return annotation.__name__ if annotation in (bool, int, float, str) else None


def _fits(value: object, annotation: Any) -> bool:
    required = _without_none(annotation)
    if value is None:
        return required is not annotation
    origin, arguments = typing.get_origin(required), typing.get_args(required)
    if origin is Literal:
        return value in arguments
    if origin is tuple:
        return isinstance(value, tuple | list) and all(_fits(v, arguments[0]) for v in value)
    if isinstance(value, bool):
        return required is bool
    return isinstance(value, int | float if required is float else required)


def _parse(text: str, annotation: Any) -> object:
    annotation = _without_none(annotation)
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is Literal:
        return {str(choice): choice for choice in arguments}[text]
    if origin is tuple:
        return tuple(_parse(part.strip(), arguments[0]) for part in text.split(",") if part)
    return _BOOLEANS[text.lower()] if annotation is bool else annotation(text)


def _annotation(pass_class: Any, field: dataclasses.Field) -> Any:
    """The type of a field; None if it is written with a name that only type checkers import."""
    owner = next(cls for cls in pass_class.__mro__ if field.name in inspect.get_annotations(cls))
    holder = types.SimpleNamespace(__annotations__={field.name: field.type})
    namespace = getattr(sys.modules.get(owner.__module__), "__dict__", {})
    try:
        return typing.get_type_hints(holder, namespace)[field.name]
    except NameError:
        return None


def options_of(pass_class: Any) -> list[Option]:
    """The options of a pass. A field of any other type can only be set from Python."""
    fields = dataclasses.fields(pass_class) if dataclasses.is_dataclass(pass_class) else ()
    return [
        Option(field.name, annotation, field.default, field.metadata.get("help", ""))
        for field in fields
        if field.init and _describe(annotation := _annotation(pass_class, field))
    ]
