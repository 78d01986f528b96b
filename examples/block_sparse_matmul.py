"""Schedule a block-sparse (BSR) matrix times a dense one, down to an intrinsic.

Run it as `python examples/block_sparse_matmul.py [cpu|cuda|cuda-sim]`.
"""

import sys
from string import Template

import numpy as np

import flowir

# y = A @ x. Block row i of A has the blocks from indptr[i] to indptr[i + 1], each 16x16.
PROGRAM = Template("""
func.func @main(%indptr: memref<?xi32>, %indices: memref<?xi32>, %data: memref<?x16x16x$type>,
                %x: memref<?x?x$type>, %y: memref<?x?xf32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c16 = arith.constant 16 : index
  %zero = arith.constant 0.0 : f32
  %pointers = memref.dim %indptr, %c0 : memref<?xi32>
  %block_rows = arith.subi %pointers, %c1 : index
  %columns = memref.dim %y, %c1 : memref<?x?xf32>
  scf.for %i = %c0 to %block_rows step %c1 {
    %top = arith.muli %i, %c16 : index
    scf.for %r = %c0 to %c16 step %c1 {
      scf.for %j = %c0 to %columns step %c1 {
        %row = arith.addi %top, %r : index
        memref.store %zero, %y[%row, %j] : memref<?x?xf32>
      } {sched.block = "zero"}
    }
    %next = arith.addi %i, %c1 : index
    %first32 = memref.load %indptr[%i] : memref<?xi32>
    %end32 = memref.load %indptr[%next] : memref<?xi32>
    %first = arith.index_cast %first32 : i32 to index
    %end = arith.index_cast %end32 : i32 to index
    scf.for %p = %first to %end step %c1 {
      scf.for %r = %c0 to %c16 step %c1 {
        scf.for %j = %c0 to %columns step %c1 {
          scf.for %k = %c0 to %c16 step %c1 {
            %index32 = memref.load %indices[%p] : memref<?xi32>
            %index = arith.index_cast %index32 : i32 to index
            %left = arith.muli %index, %c16 : index
            %depth = arith.addi %left, %k : index
            %row = arith.addi %top, %r : index
            %a = memref.load %data[%p, %r, %k] : memref<?x16x16x$type>
            %b = memref.load %x[%depth, %j] : memref<?x?x$type>
            %old = memref.load %y[%row, %j] : memref<?x?xf32>
            $product
            %new = arith.addf %old, %product : f32
            memref.store %new, %y[%row, %j] : memref<?x?xf32>
          } {sched.block = "product"}
        }
      }
    }
  }
  return
}
""")
F32_PROGRAM = PROGRAM.substitute(type="f32", product="%product = arith.mulf %a, %b : f32")
F16_PROGRAM = PROGRAM.substitute(
    type="f16",
    product="""%wide_a = arith.extf %a : f16 to f32
            %wide_b = arith.extf %b : f16 to f32
            %product = arith.mulf %wide_a, %wide_b : f32""",
)


def tile(sch, width):
    """Make a block of each product of a 16x16 block with `width` columns of x."""
    _, _, r, j, k = sch.get_loops(sch.get_block("product"))
    j_outer, j_inner = sch.split(j, [None, width])
    sch.reorder(j_outer, r, j_inner, k)
    return sch.blockize(r)


def cpu_schedule(width=64):
    """Each thread takes block rows, and multiplies their blocks in vector registers."""
    sch = flowir.Schedule(F32_PROGRAM)
    block = tile(sch, width)
    # The tile reads indices[p] too, which the dense intrinsic knows nothing of.
    sch.unsafe_hide_buffer_access(block, "read", [0])
    sch.tensorize(block, f"fma_f32_16x{width}x16")
    i, _, j = sch.get_loops(sch.get_block("zero"))
    sch.vectorize(sch.split(j, [None, 16])[1])
    sch.parallel(i)
    return sch


def gpu_schedule(width=32):
    """Each block of threads takes a block row, and each of its warps a tile on tensor cores."""
    sch = flowir.Schedule(F16_PROGRAM)
    block = tile(sch, width)
    sch.hide_index_accesses(block)
    sch.tensorize(block, f"mma_f16_16x{width}x16")
    i, _, j_outer = sch.get_loops(block)
    sch.bind(sch.split(j_outer, [None, 8])[1], "threadIdx.y")
    _, _, j = sch.get_loops(sch.get_block("zero"))
    sch.bind(sch.split(j, [None, 32])[1], "threadIdx.x")
    sch.bind(i, "blockIdx.x")
    return sch


def random_bsr(generator, block_rows, block_columns, density):
    """The `indptr`, `indices` and `data` of a random matrix of 16x16 blocks."""
    present = generator.random((block_rows, block_columns)) < density
    indptr = np.concatenate([[0], np.cumsum(present.sum(axis=1))]).astype(np.int32)
    indices = np.nonzero(present)[1].astype(np.int32)
    return indptr, indices, generator.standard_normal((len(indices), 16, 16), np.float32)


def main(target="cpu"):
    sch, dtype = (cpu_schedule(), np.float32) if target == "cpu" else (gpu_schedule(), np.float16)
    print(sch.trace)
    multiply = flowir.compile(sch.module, target=target)

    generator = np.random.default_rng(0)
    indptr, indices, data = random_bsr(generator, 6, 8, density=0.3)
    data, x = data.astype(dtype), generator.standard_normal((128, 72)).astype(dtype)
    y = np.empty((96, 72), np.float32)
    multiply(indptr, indices, data, x, y)

    dense = np.zeros((6, 16, 8, 16))
    dense[np.repeat(np.arange(6), np.diff(indptr)), :, indices] = data
    np.testing.assert_allclose(y, dense.reshape(96, 128) @ x, atol=1e-4)
    print(f"{len(indices)} blocks on {target}: the result agrees with NumPy's")


if __name__ == "__main__":
    main(*sys.argv[1:])
