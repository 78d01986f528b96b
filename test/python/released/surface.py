"""Describe what programs are written against. Each release stores this in `surface.json`."""

import contextlib
import inspect
import io
import pkgutil
import re


def parameters(path):
    """Each parameter of a function or class as [name, kind, default]. Other things have none."""
    thing = pkgutil.resolve_name(path)
    if not callable(thing):
        return []
    try:
        signature = inspect.signature(thing)
    except ValueError:  # Exceptions, and classes of the bindings.
        return []
    return [
        [p.name, p.kind.name, None if p.default is p.empty else repr(p.default)]
        for p in signature.parameters.values()
    ]


def command_flags(command):
    """The flags in a command's help, and the choices of each as `--flag=choice`."""
    text = io.StringIO()
    with contextlib.redirect_stdout(text), contextlib.suppress(SystemExit):
        pkgutil.resolve_name(f"flowir.cli.{command}:main")(["--help"])
    flags = set(re.findall(r"(?<![\w-])--?[a-z][\w-]*", text.getvalue()))
    for flag, choices in re.findall(r"(--[\w-]+)\s+\{(.*?)\}", text.getvalue()):
        flags.update(f"{flag}={choice}" for choice in choices.split(","))
    return sorted(flags)
