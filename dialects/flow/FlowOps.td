#ifndef FLOWIR_FLOW_OPS_TD
#define FLOWIR_FLOW_OPS_TD

include "mlir/IR/OpBase.td"
include "mlir/IR/SymbolInterfaces.td"
include "mlir/Interfaces/ControlFlowInterfaces.td"
include "mlir/Interfaces/FunctionInterfaces.td"
include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def Flow_Dialect : Dialect {
  let name = "flow";
  let cppNamespace = "::flowir::flow";
  let summary = "Kernels, and the host program's calls of them";
  let description = [{
    A dispatch is a piece of a tensor program that becomes one kernel. It starts
    as a `flow.dispatch_region`, is outlined to a `flow.executable` that a
    `flow.dispatch` calls, and once buffers are placed that call is a
    `flow.launch`.

    The host must be able to allocate a result before the kernel runs, so each
    op that gives tensors lists the dynamic dimensions of all its results, in
    order, under `dims`. Under `tied` it gives, for each result, the number of
    the argument in whose buffer the result is computed, or -1. A tied result
    starts with the contents of that argument.
  }];
}

class Flow_Op<string mnemonic, list<Trait> traits = []>
    : Op<Flow_Dialect, mnemonic, traits>;

def Flow_Scalar : AnyTypeOf<[AnyInteger, Index, AnyFloat, AnyComplex], "scalar">;
def Flow_TensorOrScalar : AnyTypeOf<[AnyRankedTensor, Flow_Scalar]>;

def Flow_DispatchRegionOp : Flow_Op<"dispatch_region", [
    AttrSizedOperandSegments, IsolatedFromAbove, RecursiveMemoryEffects]> {
  let summary = "Ops that will become one kernel";
  let description = [{
    The body sees only its arguments, and gives the results with `flow.return`.

    ```mlir
    %r = flow.dispatch_region(%x = %a : tensor<?xf32>) -> tensor<?xf32> dims(%n) tied [0] {
      %y = linalg.exp ins(%x : tensor<?xf32>) outs(%x : tensor<?xf32>) -> tensor<?xf32>
      flow.return %y : tensor<?xf32>
    }
    ```
  }];
  let arguments = (ins Variadic<Flow_TensorOrScalar>:$arguments,
                       Variadic<Index>:$result_dims,
                       DenseI64ArrayAttr:$tied_operands);
  let results = (outs Variadic<AnyRankedTensor>:$results);
  let regions = (region SizedRegion<1>:$body);
  let hasCustomAssemblyFormat = 1;
  let hasVerifier = 1;
  let hasRegionVerifier = 1;
}

def Flow_ExecutableOp : Flow_Op<"executable", [
    FunctionOpInterface, IsolatedFromAbove, HasParent<"::mlir::ModuleOp">]> {
  let summary = "An outlined dispatch";
  let description = [{
    A function on tensors and scalars from which a target generates one kernel.
    It is always private. The result attribute `flow.reusable` lists arguments
    whose buffer that result may be given.

    ```mlir
    flow.executable @exp(%x: tensor<?xf32>) -> tensor<?xf32> {
      %y = linalg.exp ins(%x : tensor<?xf32>) outs(%x : tensor<?xf32>) -> tensor<?xf32>
      flow.return %y : tensor<?xf32>
    }
    ```
  }];
  let arguments = (ins SymbolNameAttr:$sym_name,
                       TypeAttrOf<FunctionType>:$function_type,
                       OptionalAttr<DictArrayAttr>:$arg_attrs,
                       OptionalAttr<DictArrayAttr>:$res_attrs);
  let regions = (region SizedRegion<1>:$body);
  let extraClassDeclaration = [{
    ::mlir::Region *getCallableRegion() { return &getBody(); }
    ::llvm::ArrayRef<::mlir::Type> getArgumentTypes() {
      return getFunctionType().getInputs();
    }
    ::llvm::ArrayRef<::mlir::Type> getResultTypes() {
      return getFunctionType().getResults();
    }

    ::mlir::SymbolTable::Visibility getVisibility() {
      return ::mlir::SymbolTable::Visibility::Private;
    }
    bool isPublic() { return false; }
    bool isPrivate() { return true; }
    bool canDiscardOnUseEmpty() { return true; }
  }];
  let hasCustomAssemblyFormat = 1;
  let hasRegionVerifier = 1;
}

def Flow_ReturnOp : Flow_Op<"return", [
    Pure, Terminator, ParentOneOf<["DispatchRegionOp", "ExecutableOp"]>]> {
  let summary = "Gives the results of a dispatch region or an executable";
  let description = [{
    ```mlir
    flow.return %values, %indices : tensor<4xf32>, tensor<4xi64>
    ```
  }];
  let arguments = (ins Variadic<AnyRankedTensor>:$values);
  let assemblyFormat = "attr-dict ($values^ `:` type($values))?";
}

// The callee may fail an assertion, so a call has the effect that cf.assert has.
class Flow_CallOp<string mnemonic> : Flow_Op<mnemonic, [
    AttrSizedOperandSegments, MemoryEffects<[MemWrite]>,
    DeclareOpInterfaceMethods<SymbolUserOpInterface>]> {
  let arguments = (ins FlatSymbolRefAttr:$callee,
                       Variadic<Flow_TensorOrScalar>:$arguments,
                       Variadic<Index>:$result_dims,
                       DenseI64ArrayAttr:$tied_operands);
  let results = (outs Variadic<AnyRankedTensor>:$results);
  let assemblyFormat = [{
    $callee `(` $arguments `)` attr-dict `:` functional-type($arguments, $results)
    `` custom<DimsAndTies>($result_dims, $tied_operands, ref(type($results)))
  }];
  let hasVerifier = 1;
}

def Flow_DispatchOp : Flow_CallOp<"dispatch"> {
  let summary = "Calls an executable on tensors";
  let description = [{
    The executable may assert, so only `--flow-canonicalize-dispatches`, which
    looks into it, erases a call whose results are unused.

    ```mlir
    %r = flow.dispatch @exp(%a) : (tensor<?xf32>) -> tensor<?xf32> dims(%n) tied [0]
    ```
  }];
}

def Flow_ExternalCallOp : Flow_CallOp<"external_call"> {
  let summary = "Calls a function of an external back end on tensors";
  let description = [{
    The callee is a function on buffers that takes the arguments and then the
    results, and returns nothing. Its attribute `flow.external` names the back
    end.

    ```mlir
    func.func private @gemm(memref<4x4xf32>, memref<4x4xf32>, memref<4x4xf32>)
        attributes {flow.external = "blas"}

    %c = flow.external_call @gemm(%a, %b) : (tensor<4x4xf32>, tensor<4x4xf32>) -> tensor<4x4xf32>
    ```
  }];
}

def Flow_LaunchOp : Flow_Op<"launch", [
    AttrSizedOperandSegments, MemoryEffects<[MemWrite]>,
    DeclareOpInterfaceMethods<SymbolUserOpInterface>]> {
  let summary = "Calls an executable on buffers";
  let description = [{
    Reads the buffers under `ins`, and writes each result of the executable to a
    buffer under `outs`. A tied result has the same buffer in both.

    ```mlir
    flow.launch @exp ins(%a : memref<?xf32>) outs(%r : memref<?xf32>)
    ```
  }];
  let arguments = (ins
      FlatSymbolRefAttr:$callee,
      Arg<Variadic<AnyTypeOf<[AnyMemRef, Flow_Scalar]>>, "", [MemRead]>:$arguments,
      Arg<Variadic<AnyMemRef>, "", [MemRead, MemWrite]>:$outputs);
  let assemblyFormat = [{
    $callee `ins` `(` ($arguments^ `:` type($arguments))? `)`
    `outs` `(` ($outputs^ `:` type($outputs))? `)` attr-dict
  }];
}

// As a read, it is erased when unused but never hoisted out of its loop.
def Flow_WorkerIdOp : Flow_Op<"worker_id", [MemoryEffects<[MemRead]>]> {
  let summary = "The number of the thread that runs this iteration";
  let description = [{
    In the body of an `scf.forall`, gives a number that no iteration running at
    the same time gets. It is below the loop's attribute `flow.max_workers`, if
    it has one. A kernel uses it to pick its slice of a scratch buffer.

    ```mlir
    scf.forall (%task) in (64) {
      %worker = flow.worker_id : index
      memref.store %x, %scratch[%worker] : memref<4xf32>
    } {flow.max_workers = 4}
    ```
  }];
  let results = (outs Index:$result);
  let assemblyFormat = "attr-dict `:` type($result)";
}

#endif // FLOWIR_FLOW_OPS_TD
