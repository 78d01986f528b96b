#ifndef FLOWIR_MEM_DIALECT_H
#define FLOWIR_MEM_DIALECT_H

#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/IR/Builders.h"
#include "mlir/IR/BuiltinTypes.h"
#include "mlir/IR/Dialect.h"
#include "mlir/IR/OpImplementation.h"
#include "mlir/Interfaces/InferTypeOpInterface.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"

#include "mem/Dialect.h.inc"

#define GET_TYPEDEF_CLASSES
#include "mem/Types.h.inc"

#define GET_OP_CLASSES
#include "mem/Ops.h.inc"

#endif // FLOWIR_MEM_DIALECT_H
