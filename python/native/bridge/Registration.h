// How a dialect's library makes itself known to flowir.ir.context.

#ifndef FLOWIR_BRIDGE_REGISTRATION_H
#define FLOWIR_BRIDGE_REGISTRATION_H

#include "mlir/IR/DialectRegistry.h"

#define FLOWIR_REGISTER_DIALECT(DialectClass)                                  \
  extern "C" void flowirRegisterDialect(mlir::DialectRegistry *registry) {     \
    registry->insert<DialectClass>();                                          \
  }

#endif // FLOWIR_BRIDGE_REGISTRATION_H
