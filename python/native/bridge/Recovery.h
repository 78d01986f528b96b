#ifndef FLOWIR_BRIDGE_RECOVERY_H
#define FLOWIR_BRIDGE_RECOVERY_H

#include "llvm/ADT/STLFunctionalExtras.h"

namespace flowir {
/// Runs `action`, and gives false if it fails an assertion or faults. What it
/// had allocated is leaked. The caller holds the GIL.
bool survives(llvm::function_ref<void()> action);
} // namespace flowir

#endif // FLOWIR_BRIDGE_RECOVERY_H
