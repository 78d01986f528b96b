#ifndef FLOWIR_SCHED_OPS
#define FLOWIR_SCHED_OPS

include "mlir/IR/OpAsmInterface.td"
include "mlir/IR/OpBase.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def Sched_Dialect : Dialect {
  let name = "sched";
  let cppNamespace = "::flowir::sched";
  let summary = "Named blocks with declared read and write regions";
  let description = [{
    A block is the unit that `flowir.Schedule` names, moves and replaces. It
    sits in ordinary `scf.for` loops and computes on memrefs.
  }];
}

class Sched_Op<string mnemonic, list<Trait> traits = []>
    : Op<Sched_Dialect, mnemonic, traits>;

def Sched_BlockOp
    : Sched_Op<"block", [AttrSizedOperandSegments, NoRegionArguments,
                         RecursiveMemoryEffects,
                         SingleBlockImplicitTerminator<"YieldOp">]> {
  let summary = "A named piece of a loop nest, with the regions it touches";
  let description = [{
    Runs `init`, if there is one and every reduction axis is zero, then `body`.
    The axes are the block's position in the loops around it: a spatial axis
    selects what is written, and a reduction axis does not.

    `accesses` is never run. It lists, in order, the regions that the block
    reads and writes, and may load from buffers to say where a region starts.
    The lists serve intrinsic matching. Dependences come from the ops in `init`
    and `body`, so no declaration can conceal one.

    ```mlir
    sched.block "gather" spatial(%i) accesses {
      sched.read %IA[%i] [1] hidden : memref<8xindex>
      %row = memref.load %IA[%i] : memref<8xindex>
      sched.read %A[%row] [1] : memref<16xf32>
      sched.write %B[%i] [1] : memref<8xf32>
    } body {
      %row = memref.load %IA[%i] : memref<8xindex>
      %value = memref.load %A[%row] : memref<16xf32>
      memref.store %value, %B[%i] : memref<8xf32>
    }
    ```
  }];
  let arguments = (ins StrAttr:$block_name, Variadic<Index>:$spatial,
      Variadic<Index>:$reduction);
  let regions = (region SizedRegion<1>:$accesses, MaxSizedRegion<1>:$init,
      SizedRegion<1>:$body);
  let assemblyFormat = [{
    $block_name (`spatial` `(` $spatial^ `)`)? (`reduction` `(` $reduction^ `)`)?
    `accesses` $accesses (`init` $init^)? `body` $body attr-dict
  }];
  let hasRegionVerifier = 1;
}

// A declaration has no result, so only a write of its own keeps it from being
// erased as dead.
def Sched_Declarations : Resource<"::flowir::sched::Declarations">;

class Sched_RegionOp<string mnemonic, MemoryEffect effect>
    : Sched_Op<mnemonic, [AttrSizedOperandSegments, HasParent<"BlockOp">,
                          MemoryEffects<[MemWrite<Sched_Declarations>]>]> {
  let arguments = (ins Arg<AnyMemRef, "the buffer", [effect]>:$buffer,
      Variadic<Index>:$offsets, Variadic<Index>:$sizes,
      DenseI64ArrayAttr:$static_sizes, UnitAttr:$hidden);
  let assemblyFormat = [{
    $buffer `[` $offsets `]` custom<DynamicIndexList>($sizes, $static_sizes)
    (`hidden` $hidden^)? attr-dict `:` type($buffer)
  }];
  let hasVerifier = 1;
}

def Sched_ReadOp : Sched_RegionOp<"read", MemRead> {
  let summary = "Declares a region that a block reads";
  let description = [{
    The region is a box, given by an offset and a size for each dimension.
    `hidden` takes it out of the list that `tensorize` matches, and changes
    nothing else.

    ```mlir
    sched.read %A[%row, %c0] [16, %n] : memref<?x?xf32>
    ```
  }];
}

def Sched_WriteOp : Sched_RegionOp<"write", MemWrite> {
  let summary = "Declares a region that a block writes";
  let description = [{
    Like `sched.read`, for the list of writes.

    ```mlir
    sched.write %C[%i, %j] [1, 1] hidden : memref<64x64xf32>
    ```
  }];
}

def Sched_YieldOp
    : Sched_Op<"yield", [HasParent<"BlockOp">, Pure, Terminator]> {
  let summary = "Ends a region of a block";
  let description = [{
    It is implicit in the custom form of `sched.block`.

    ```mlir
    sched.yield
    ```
  }];
  let assemblyFormat = "attr-dict";
}

#endif // FLOWIR_SCHED_OPS
