#ifndef FLOWIR_MEM_DIALECT_TD
#define FLOWIR_MEM_DIALECT_TD

include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/OpBase.td"
include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def Mem_Dialect : Dialect {
  let name = "mem";
  let cppNamespace = "::flowir::mem";
  let summary = "Workspaces, views of them, and reference counts";
  let description = [{
    A function gets its temporary memory from its caller, as a workspace. It
    takes views of that for its own buffers, and passes slices to its callees.

    A function or a declaration asks for scratch bytes with the attribute
    `mem.need = {bytes = 4096, alignment = 64}`. `bytes` may also be an affine
    map, whose symbols are the function's dynamic dimensions and `index`
    arguments in order, and whose greatest result counts. `alignment` is
    optional. `--allocate-workspace` replaces it by `mem.workspace`, which tells
    how large the function's last argument must be.
  }];
  let useDefaultTypePrinterParser = 1;
  let hasOperationAttrVerify = 1;
}

class Mem_Op<string mnemonic, list<Trait> traits = []>
    : Op<Mem_Dialect, mnemonic, traits>;

def Mem_WorkspaceType : TypeDef<Mem_Dialect, "Workspace"> {
  let mnemonic = "workspace";
  let summary = "workspace";
  let description = [{
    Borrowed bytes: an address and a size, which is not part of the type. The
    contents are undefined when a function receives it.
  }];
}

#endif // FLOWIR_MEM_DIALECT_TD
