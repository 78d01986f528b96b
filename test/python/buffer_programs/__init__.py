"""Random programs of calls, branches, loops, views and updates, each with its twin in NumPy.

Every statement is written twice, as MLIR and as Python, so the right answers owe nothing to the
compiler. Elements are `i32`, whose arithmetic wraps the same way on both sides.

A long run, from `test/python`: `python -m buffer_programs --count 2000`.
"""

from buffer_programs.check import MODES, check, check_call, place_only, whole_pipeline
from buffer_programs.generator import generate

__all__ = ["MODES", "check", "check_call", "generate", "place_only", "whole_pipeline"]
