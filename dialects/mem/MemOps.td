#ifndef FLOWIR_MEM_OPS_TD
#define FLOWIR_MEM_OPS_TD

include "MemCounting.td"
include "MemDialect.td"

def Mem_ViewOp : Mem_Op<"view", [Pure]> {
  let summary = "A buffer at a byte offset of a workspace";
  let description = [{
    Gives a contiguous memref that starts `offset` bytes into the workspace,
    with one operand for each dynamic dimension. The buffer must lie within the
    workspace, and is never freed.

    ```mlir
    %rows = mem.view %workspace[%offset] (%n) : memref<?x4xf32>
    ```
  }];
  let arguments = (ins Mem_WorkspaceType:$workspace, Index:$offset,
      Variadic<Index>:$sizes);
  let results = (outs AnyMemRef:$result);
  let assemblyFormat = [{
    $workspace `[` $offset `]` (` ` `(` $sizes^ `)`)? attr-dict `:` type($result)
  }];
  let hasVerifier = 1;
}

def Mem_SliceOp : Mem_Op<"slice", [Pure]> {
  let summary = "A part of a workspace, for a callee";
  let description = [{
    Gives the `size` bytes that start `offset` bytes into the workspace. They
    must lie within it.

    ```mlir
    %part = mem.slice %workspace[%offset] size %bytes
    ```
  }];
  let arguments = (ins Mem_WorkspaceType:$workspace, Index:$offset, Index:$size);
  let results = (outs Mem_WorkspaceType:$result);
  let assemblyFormat = "$workspace `[` $offset `]` `size` $size attr-dict";
}

def Mem_SizeOp : Mem_Op<"size", [Pure]> {
  let summary = "The size of a workspace in bytes";
  let description = [{
    A function compares this with its need before it uses the workspace.

    ```mlir
    %bytes = mem.size %workspace
    ```
  }];
  let arguments = (ins Mem_WorkspaceType:$workspace);
  let results = (outs Index:$result);
  let assemblyFormat = "$workspace attr-dict";
}

def Mem_WrapOp : Mem_Op<"wrap", [Pure]> {
  let summary = "A byte buffer as a workspace";
  let description = [{
    Lets a caller without a plan, such as a recursive one, give heap memory to
    a callee. The workspace is valid for as long as the buffer is.

    ```mlir
    %workspace = mem.wrap %bytes : memref<?xi8>
    ```
  }];
  let arguments = (ins MemRefRankOf<[I8], [1]>:$buffer);
  let results = (outs Mem_WorkspaceType:$result);
  let assemblyFormat = "$buffer attr-dict `:` type($buffer)";
  let hasVerifier = 1;
}

def Mem_ScratchOp : Mem_Op<"scratch", [Pure]> {
  let summary = "The bytes that the enclosing function declared it needs";
  let description = [{
    Names the scratch of a function with the attribute `mem.need`, before that
    function has a workspace argument. `--allocate-workspace` replaces it.

    ```mlir
    func.func private @helper() attributes {mem.need = {bytes = 256}} {
      %scratch = mem.scratch
      return
    }
    ```
  }];
  let results = (outs Mem_WorkspaceType:$result);
  let assemblyFormat = "attr-dict";
  let hasVerifier = 1;
}

#endif // FLOWIR_MEM_OPS_TD
