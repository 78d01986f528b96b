"""Refuse text that would overflow the stack of MLIR's recursive parser."""

import mmap
import re

import numpy as np

from flowir.errors import CompileError

Buffer = bytes | mmap.mmap

MAX_NESTING = 200
"""How deep brackets may nest, counting those inside the aliases that they refer to."""
MAX_AFFINE_TERMS = 1000
"""How many operators one affine expression may have. The parser recurses for each."""

_STRING_OR_COMMENT = re.compile(rb'"|//')
_LINE_END = re.compile(rb"[\r\n]|\Z")
_ALIAS = re.compile(rb"([#!][A-Za-z_][\w$.-]*)(\s*=)?")
_LONGEST_BLANKED_STRING = 1 << 12


def check_nesting(text: Buffer, name: str) -> None:
    """Raise a CompileError at the first place where `text` passes a limit."""
    code = _blank_strings_and_comments(text)
    # These have an angle that is no bracket.
    code = code.replace(b"->", b"  ").replace(b">=", b"  ").replace(b"<=", b"  ")
    characters = np.frombuffer(code, np.uint8)

    def refuse(position: int, cause: str) -> CompileError:
        line, column = code.count(b"\n", 0, position) + 1, position - code.rfind(b"\n", 0, position)
        return CompileError(f"{name}:{line}:{column}: {cause}")

    if not code.isascii():
        raise refuse(int(np.argmax(characters > 127)), "unexpected character; is this MLIR text?")

    brackets, depths = _running_sum(characters, up=b"([{<", down=b")]}>")
    too_deep = brackets[depths > MAX_NESTING]
    position = int(too_deep[0]) if too_deep.size else _deep_alias(code, brackets, depths)
    if position is not None:
        raise refuse(position, f"nesting is deeper than the limit of {MAX_NESTING} levels")

    position = _long_expression(code)
    if position is not None:
        raise refuse(position, f"an expression passes the limit of {MAX_AFFINE_TERMS} operators")


def _blank_strings_and_comments(text: Buffer) -> bytes:
    """The code alone, in its lines and columns. Weights are strings, skipped at memchr's speed."""
    pieces, position = [], 0
    while opening := _STRING_OR_COMMENT.search(text, position):
        start = opening.start()
        if opening[0] == b'"':
            end = _string_end(text, start)
        else:
            end = next(_LINE_END.finditer(text, start)).start()
        pieces += [text[position:start], b" " * min(end - start, _LONGEST_BLANKED_STRING)]
        position = end
    return b"".join([*pieces, text[position:]])


def _string_end(text: Buffer, start: int) -> int:
    quote = start
    while (quote := text.find(b'"', quote + 1)) >= 0:
        escapes = 0
        while text[quote - escapes - 1] == ord("\\"):
            escapes += 1
        if escapes % 2 == 0:
            return quote + 1
    return len(text)


def _running_sum(characters: np.ndarray, up: bytes, down: bytes) -> tuple[np.ndarray, np.ndarray]:
    """The positions of the characters in `up` and `down`, and the level after each."""
    steps = np.zeros(256, np.int8)
    steps[list(up)], steps[list(down)] = 1, -1
    each = steps[characters]
    positions = np.flatnonzero(each)
    return positions, np.cumsum(each[positions])


def _deep_alias(code: bytes, brackets: np.ndarray, depths: np.ndarray) -> int | None:
    """Aliases that refer to aliases nest as deeply as brackets do, in flat text."""
    mentions = list(_ALIAS.finditer(code))
    levels = np.append(0, depths)[np.searchsorted(brackets, [m.start() for m in mentions])]
    heights: dict[bytes, int] = {}
    defined = b""
    for mention, level in zip(mentions, levels.tolist(), strict=True):
        alias = mention[1]
        if mention[2] and level == 0:
            defined, heights[alias] = alias, 0
        elif alias in heights and alias != defined:
            heights[defined] = max(heights[defined], heights[alias] + level)
            if heights[alias] + level > MAX_NESTING:
                return mention.start()
    return None


def _long_expression(code: bytes) -> int | None:
    for word in (b"floordiv", b"ceildiv", b"mod"):
        code = code.replace(word, b"*".ljust(len(word)))
    marks, _ = _running_sum(np.frombuffer(code, np.uint8), up=b"+-*", down=b",:=")
    is_separator = np.isin(np.frombuffer(code, np.uint8)[marks], list(b",:="))
    separators = np.concatenate([[-1], np.flatnonzero(is_separator), [marks.size]])
    long_runs = np.flatnonzero(np.diff(separators) > MAX_AFFINE_TERMS + 1)
    return int(marks[separators[long_runs[0]] + 1]) if long_runs.size else None
