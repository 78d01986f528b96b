#ifndef FLOWIR_MEM_COUNTING_TD
#define FLOWIR_MEM_COUNTING_TD

include "MemDialect.td"

// A count is not an element of its buffer, and any view or any other reference
// may reach it, so these effects are on memory in general.

def Mem_RetainOp : Mem_Op<"retain", [MemoryEffects<[MemRead, MemWrite]>]> {
  let summary = "Take one more reference to a buffer";
  let description = [{
    Adds one, atomically, to the count of the allocation that `buffer` is a view
    of. `memref.alloc` gives a count of one. Memory that is not from the heap,
    such as a constant or an argument of the entry function, has no count, and
    nothing happens to it.

    ```mlir
    mem.retain %buffer : memref<?xf32>
    ```
  }];
  let arguments = (ins AnyMemRef:$buffer);
  let assemblyFormat = "$buffer attr-dict `:` type($buffer)";
}

def Mem_ReleaseOp
    : Mem_Op<"release", [MemoryEffects<[MemRead, MemWrite, MemFree]>]> {
  let summary = "Give up a reference to a buffer";
  let description = [{
    Subtracts one, atomically, from the count of the allocation that `buffer` is
    a view of, and frees it at zero. Nothing happens to memory without a count.

    ```mlir
    mem.release %buffer : memref<?xf32>
    ```
  }];
  let arguments = (ins AnyMemRef:$buffer);
  let assemblyFormat = "$buffer attr-dict `:` type($buffer)";
}

def Mem_IsUniqueOp : Mem_Op<"is_unique", [MemoryEffects<[MemRead]>]> {
  let summary = "Whether a buffer has exactly one reference";
  let description = [{
    True if the count of the allocation that `buffer` is a view of is one, so
    that the holder of that reference may write to it. False for memory without
    a count.

    ```mlir
    %may_write = mem.is_unique %buffer : memref<?xf32>
    ```
  }];
  let arguments = (ins AnyMemRef:$buffer);
  let results = (outs I1:$result);
  let assemblyFormat = "$buffer attr-dict `:` type($buffer)";
}

#endif // FLOWIR_MEM_COUNTING_TD
