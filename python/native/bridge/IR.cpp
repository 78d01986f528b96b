// Queries and edits of IR that MLIR's Python bindings lack. Python passes the
// addresses of C++ objects; see flowir/ir/bridge.py.

#include "mlir/IR/AsmState.h"
#include "mlir/IR/BuiltinAttributes.h"
#include "mlir/IR/BuiltinDialect.h"
#include "mlir/IR/DialectResourceBlobManager.h"
#include "mlir/IR/Operation.h"
#include "mlir/IR/SymbolTable.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"

#include "llvm/ADT/StringExtras.h"

#include <cstring>
#include <vector>

using namespace mlir;

namespace {
/// Spells out an op as a list of words, without its locations or its symbol
/// name. Names, types and attributes are uniqued bit for bit in a context, so
/// their addresses stand for them.
class Fingerprint {
public:
  explicit Fingerprint(Operation *root) {
    root->walk<WalkOrder::PreOrder>([&](Operation *op) { number(op); });
    root->walk<WalkOrder::PreOrder>(
        [&](Operation *op) { describe(op, op == root); });
  }

  std::vector<uintptr_t> words;

private:
  void add(const void *address) { words.push_back(uintptr_t(address)); }

  /// What is defined inside gets an odd number, which no address equals.
  void define(const void *address) {
    numbers.try_emplace(address, 2 * numbers.size() + 1);
  }

  void refer(const void *address) {
    words.push_back(numbers.lookup_or(address, uintptr_t(address)));
  }

  void number(Operation *op) {
    for (Value result : op->getResults())
      define(result.getAsOpaquePointer());
    for (Region &region : op->getRegions())
      for (Block &block : region) {
        define(&block);
        for (Value argument : block.getArguments())
          define(argument.getAsOpaquePointer());
      }
  }

  void describe(Operation *op, bool isRoot) {
    add(op->getName().getAsOpaquePointer());
    NamedAttrList attributes(op->getAttrDictionary());
    if (isRoot)
      attributes.erase(SymbolTable::getSymbolAttrName());
    add(attributes.getDictionary(op->getContext()).getAsOpaquePointer());
    words.insert(words.end(), {op->getNumOperands(), op->getNumResults(),
                               op->getNumSuccessors(), op->getNumRegions()});
    for (Value operand : op->getOperands())
      refer(operand.getAsOpaquePointer());
    for (Type type : op->getResultTypes())
      add(type.getAsOpaquePointer());
    for (Block *successor : op->getSuccessors())
      refer(successor);
    for (Region &region : op->getRegions()) {
      words.push_back(region.getBlocks().size());
      for (Block &block : region) {
        words.push_back(block.getNumArguments());
        words.push_back(block.getOperations().size());
        for (Type type : block.getArgumentTypes())
          add(type.getAsOpaquePointer());
      }
    }
  }

  DenseMap<const void *, uintptr_t> numbers;
};
} // namespace

extern "C" {

bool flowirIsMemoryEffectFree(Operation *op) { return isMemoryEffectFree(op); }

bool flowirWouldBeTriviallyDead(Operation *op) {
  return wouldOpBeTriviallyDead(op);
}

bool flowirIsIsolatedFromAbove(Operation *op) {
  return op->hasTrait<OpTrait::IsIsolatedFromAbove>();
}

/// Whether `op` is `ancestor`, or at any depth inside it.
bool flowirIsWithin(Operation *op, Operation *ancestor) {
  return ancestor->isAncestor(op);
}

size_t flowirCountOps(Operation *root) {
  size_t count = 0;
  root->walk([&](Operation *) { count++; });
  return count;
}

bool flowirIsInBlock(Operation *op) { return op->getBlock(); }

Operation *flowirPreviousOp(Operation *op) {
  return op->getBlock() ? op->getPrevNode() : nullptr;
}

/// Passes `receive` the name of a `dense_resource` attribute's blob.
void flowirResourceName(const void *attribute,
                        void (*receive)(const void *, size_t)) {
  StringRef name = cast<DenseResourceElementsAttr>(
                       Attribute::getFromOpaquePointer(attribute))
                       .getRawHandle()
                       .getKey();
  receive(name.data(), name.size());
}

/// Sets whether diagnostics get a note that prints their op, and returns the
/// former setting.
bool flowirPrintOpOnDiagnostic(MLIRContext *context, bool enable) {
  bool before = context->shouldPrintOpOnDiagnostic();
  context->printOpOnDiagnostic(enable);
  return before;
}

/// Passes `receive` the first `file:line:col` inside a location, if it has one.
void flowirFilePosition(const void *location,
                        void (*receive)(const void *, size_t)) {
  auto file = Location::getFromOpaquePointer(location)
                  ->findInstanceOf<FileLineColRange>();
  if (!file)
    return;
  std::string text =
      (file.getFilename().getValue() + ":" + Twine(file.getStartLine()) + ":" +
       Twine(file.getStartColumn()))
          .str();
  receive(text.data(), text.size());
}

/// Passes `receive` each outermost name inside a location, and a zero after it.
void flowirLocationNames(const void *location,
                         void (*receive)(const void *, size_t)) {
  std::string names;
  Location::getFromOpaquePointer(location)->walk([&](Location part) {
    auto named = dyn_cast<NameLoc>(part);
    if (!named)
      return WalkResult::advance();
    names += named.getName().getValue();
    names += '\0';
    return WalkResult::skip();
  });
  if (!names.empty())
    receive(names.data(), names.size());
}

void flowirEmitRemark(Operation *op, const char *message) {
  emitRemark(op->getLoc(), message);
}

/// Gives the bytes of a dense or resource attribute where they lie. False for
/// any other attribute, and for a resource whose data was left out.
bool flowirAttributeData(const void *opaque, const void **data, size_t *size) {
  Attribute attribute = Attribute::getFromOpaquePointer(opaque);
  ArrayRef<char> bytes;
  if (auto dense = dyn_cast<DenseIntOrFPElementsAttr>(attribute)) {
    bytes = dense.getRawData();
  } else if (auto resource = dyn_cast<DenseResourceElementsAttr>(attribute)) {
    AsmResourceBlob *blob = resource.getRawHandle().getBlob();
    if (!blob)
      return false;
    bytes = blob->getData();
  } else {
    return false;
  }
  *data = bytes.data();
  *size = bytes.size();
  return true;
}

/// Points the resource `name` at `data`, which must outlive the context. False
/// unless the resource held exactly the text `expected`.
bool flowirReplaceResource(MLIRContext *context, const char *name,
                           const char *expected, const char *data,
                           size_t size) {
  auto *entry = DenseResourceElementsHandle::getManagerInterface(context)
                    .getBlobManager()
                    .lookup(name);
  AsmResourceBlob *blob = entry ? entry->getBlob() : nullptr;
  if (!blob || blob->getData() != ArrayRef(expected, std::strlen(expected)))
    return false;
  entry->setBlob(UnmanagedAsmResourceBlob::allocateWithAlign(
      ArrayRef(data, size), std::min<size_t>(blob->getDataAlignment(), 64)));
  return true;
}

/// Passes `receive` the addresses of the ops inside `root`, in pre-order, that
/// have one of the space-separated `names`.
void flowirFindOps(Operation *root, const char *names,
                   void (*receive)(const void *, size_t)) {
  SmallVector<OperationName> wanted;
  for (StringRef name : llvm::split(names, ' '))
    if (!name.empty())
      wanted.emplace_back(name, root->getContext());
  std::vector<Operation *> found;
  root->walk<WalkOrder::PreOrder>([&](Operation *op) {
    if (op != root && llvm::is_contained(wanted, op->getName()))
      found.push_back(op);
  });
  receive(found.data(), found.size() * sizeof(Operation *));
}

/// Passes `receive` bytes that are equal for two ops of one context exactly if
/// the ops are, locations and their own symbol names aside.
void flowirFingerprint(Operation *op, void (*receive)(const void *, size_t)) {
  Fingerprint fingerprint(op);
  receive(fingerprint.words.data(),
          fingerprint.words.size() * sizeof(uintptr_t));
}

/// An op outside `op` that uses a result, a block argument or a block that `op`
/// defines at any depth. Erasing `op` aborts unless this is null.
Operation *flowirOutsideUser(Operation *op) {
  Operation *found = nullptr;
  auto check = [&](auto users) {
    for (Operation *user : users)
      if (!found && !op->isAncestor(user))
        found = user;
  };
  op->walk([&](Operation *inner) {
    check(inner->getUsers());
    for (Region &region : inner->getRegions())
      for (Block &block : region) {
        check(block.getUsers());
        for (Value argument : block.getArguments())
          check(argument.getUsers());
      }
  });
  return found;
}

/// Takes `op` out of the program but keeps its memory, by moving it to the end
/// of `graveyard`, a single block. Its operands become arguments of that block,
/// so that the op stays well formed for whoever still holds it.
void flowirBury(Operation *op, Block *graveyard) {
  op->walk([&](Operation *inner) {
    for (OpOperand &operand : inner->getOpOperands()) {
      if (!operand.get())
        continue;
      Block *home = operand.get().getParentBlock();
      Operation *owner = home ? home->getParentOp() : nullptr;
      if (!owner || !op->isAncestor(owner))
        operand.set(
            graveyard->addArgument(operand.get().getType(), op->getLoc()));
    }
  });
  for (BlockOperand &successor : op->getBlockOperands())
    successor.set(graveyard);
  op->moveBefore(graveyard, graveyard->end());
}

} // extern "C"
