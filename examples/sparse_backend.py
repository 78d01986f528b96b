"""A third-party back end: f32 products with a constant matrix that is mostly zeros."""

from dataclasses import dataclass

import numpy as np

from flowir import backends
from flowir.ir import constant_array, producer

HEADER = "#include <stdint.h>\n#include <stdlib.h>\ntypedef struct { int k, n; float w; } Entry;"
KERNEL = """
void *k{id}_load(float **constants) {{ /* Repack once: list the weights that are not zero. */
  Entry *entries = calloc({count} + 1, sizeof(Entry)), *next = entries;
  for (int64_t i = 0; entries && i < {k}L * {n}; ++i)
    if (constants[0][i] != 0) *next++ = (Entry){{i / {n}, i % {n}, constants[0][i]}};
  return entries;
}}
const char *k{id}(Entry *entries, const int64_t *words) {{
  float *x = (float *)words[{x}], *y = (float *)words[{y}];
  for (int64_t row = 0; row < words[{y} + 1]; ++row, x += {k}, y += {n}) {{
    for (int64_t n = 0; n < {n}; ++n) y[n] = 0;
    for (Entry *e = entries; e->w != 0; ++e) y[e->n] += x[e->k] * e->w;
  }}
  return NULL;
}}"""


def match_matmul(op):
    product = backends.find_product(op)
    if product and product.is_plain and product.dtype == np.float32 and op.result.type.rank == 2:
        return [op]


@backends.register
@dataclass(frozen=True)
class Sparse(backends.Backend):
    name, merges = "sparse", False  # One product in each function.
    max_density: float = 0.2  # Fields are options.

    @property
    def patterns(self):
        return [backends.Pattern("matmul", match_matmul, check=self.is_sparse)]

    def is_sparse(self, ops):
        left, right = (producer(value, "arith.constant") for value in list(ops[0].operands)[:2])
        return not left and right and np.mean(constant_array(right.value) != 0) <= self.max_density

    def compile(self, functions):
        source, kernels = HEADER, {}
        for id, function in enumerate(functions):
            left, right = list(function.ops[-1].operands)[:2]
            weights = function.constants[right].array
            (k, n), count = weights.shape, np.count_nonzero(weights)
            x, y = function.word(left), function.result_word(0)
            source += KERNEL.format(id=id, x=x, y=y, k=k, n=n, count=count)
            kernels[function] = f"k{id}"
        return backends.compile_c(source, kernels)
