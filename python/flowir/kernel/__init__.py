"""A dispatch as index expressions, which is what the kernel generators of all targets read.

`lift` inlines views and elementwise ops into expressions, and leaves reductions and attention as
stages. A generator picks the loops, asks tensors for their element `at` its own indices, and has
an `Emitter` build the ops.
"""
