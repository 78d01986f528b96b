"""Make ops safe to use as keys of dicts and sets.

The bindings compare ops by address but hash them by structure. So an op is lost from a dict as
soon as one of its operands changes, and ops that look alike all collide. Importing this module
makes the hash follow the address too.
"""

from mlir import ir

from flowir.ir.bridge import OPERATION, capsule_pointer


def _hash(op: ir.Operation | ir.OpView) -> int:
    return capsule_pointer(op._CAPIPtr, OPERATION) >> 3


ir.Operation.__base__.__hash__ = _hash  # The base that `ir.OpView` shares.
