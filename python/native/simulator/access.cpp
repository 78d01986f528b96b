// Loads, stores, atomics and asynchronous copies.

#include "machine.h"
#include "numbers.h"

#include <cstring>

namespace sim {
namespace {

/// Where shared and local memory appear among generic addresses.
constexpr uint64_t SharedWindow = 0x7full << 56, LocalWindow = 0x7eull << 56;

void checkAligned(uint64_t address, size_t bytes) {
  if (address & (bytes - 1))
    throw Fault(MisalignedAddress, "misaligned access of " +
                                       std::to_string(bytes) + " bytes at " +
                                       hex(address));
}

uint8_t *locateGlobal(Warp &warp, uint64_t address, size_t bytes, Touch how) {
  uint8_t *data = globalMemory().find(address, bytes);
  warp.races->touch(address, bytes, warp.firstThread / WarpSize, how);
  return data;
}

uint8_t *locate(Warp &warp, int lane, Space space, uint64_t address,
                size_t bytes, Touch how) {
  warp.lane = lane;
  checkAligned(address, bytes);
  if (space == Space::Generic) {
    uint64_t window = address >> 56 << 56;
    space = window == SharedWindow  ? Space::Shared
            : window == LocalWindow ? Space::Local
                                    : Space::Global;
    address -= space == Space::Global ? 0 : window;
  }
  if (space == Space::Global)
    return locateGlobal(warp, address, bytes, how);
  if (space == Space::Shared) {
    int thread = warp.firstThread + lane;
    return how != Touch::Read ? warp.shared->write(address, bytes, thread)
                              : const_cast<uint8_t *>(
                                    warp.shared->read(address, bytes, thread));
  }
  const std::vector<uint8_t> &parameters = warp.launch->parameters;
  size_t limit = space == Space::Local ? warp.launch->kernel->localBytes
                                       : parameters.size();
  if (address >= limit || bytes > limit - address)
    throw Fault(IllegalAddress,
                "out-of-bounds access of local memory at " + hex(address));
  return space == Space::Local ? &warp.local[lane * limit + address]
                               : const_cast<uint8_t *>(&parameters[address]);
}

template <class T> void load(Warp &warp, const Instruction &i, uint32_t lanes) {
  size_t count = i.operands.size() - 1;
  const uint64_t *base = warp.operand(i, count);
  forLanes(lanes, [&](int l) {
    const uint8_t *data = locate(warp, l, i.space, base[l] + i.offsets[0],
                                 count * sizeof(T), Touch::Read);
    for (size_t at = 0; at < count; ++at) {
      T value;
      std::memcpy(&value, data + at * sizeof(T), sizeof(T));
      warp.row(i.operands[at])[l] = i.type.extend(value);
    }
  });
}

template <class T>
void store(Warp &warp, const Instruction &i, uint32_t lanes) {
  size_t count = i.operands.size() - 1;
  const uint64_t *base = warp.operand(i, 0);
  forLanes(lanes, [&](int l) {
    uint8_t *data = locate(warp, l, i.space, base[l] + i.offsets[0],
                           count * sizeof(T), Touch::Write);
    for (size_t at = 0; at < count; ++at) {
      T value = warp.row(i.operands[1 + at])[l];
      std::memcpy(data + at * sizeof(T), &value, sizeof(T));
    }
  });
}

/// `mode` is the position of the operation in this list.
const char *const Atomics[] = {"cas", "exch", "add", "min",
                               "max", "and",  "or",  "xor"};

void atomic(Warp &warp, const Instruction &i, uint32_t lanes) {
  const Type type = i.type;
  forLanes(lanes, [&](int l) {
    uint64_t address = warp.operand(i, 1)[l] + i.offsets[0], a = 0;
    uint8_t *data =
        locate(warp, l, i.space, address, type.bits / 8, Touch::Atomic);
    std::memcpy(&a, data, type.bits / 8);
    a = type.extend(a);
    uint64_t b = type.extend(warp.operand(i, 2)[l]);
    bool less = type.kind == Type::Signed ? int64_t(a) < int64_t(b) : a < b;
    uint64_t sum =
        type.isFloat()
            ? encode(type, decode(type, a) + decode(type, b), Rounding::Nearest)
            : a + b;
    uint64_t results[] = {a == b ? warp.operand(i, 3)[l] : a,
                          b,
                          sum,
                          less ? a : b,
                          less ? b : a,
                          a & b,
                          a | b,
                          a ^ b};
    std::memcpy(data, &results[i.mode], type.bits / 8);
    warp.operand(i, 0)[l] = a;
  });
}

void shiftAddress(Warp &warp, const Instruction &i, uint32_t lanes) {
  uint64_t *d = warp.operand(i, 0);
  const uint64_t *a = warp.operand(i, 1);
  forLanesFast(lanes, [&](int l) { d[l] = a[l] + i.offsets[0]; });
}

/// cp.async [to], [from], bytes, bytes to read. The rest is filled with zeros.
void beginCopy(Warp &warp, const Instruction &i, uint32_t lanes) {
  forLanes(lanes, [&](int l) {
    warp.lane = l;
    PendingCopy copy = {l,
                        warp.committedGroups[l],
                        warp.operand(i, 0)[l] + i.offsets[0],
                        uint32_t(warp.operand(i, 2)[l]),
                        {}};
    uint64_t from = warp.operand(i, 1)[l] + i.offsets[1];
    size_t read = uint32_t(warp.operand(i, i.operands.size() - 1)[l]);
    if (copy.bytes > sizeof copy.data || read > copy.bytes)
      throw Fault(LaunchFailed, "a cp.async of too many bytes");
    checkAligned(copy.address, copy.bytes);
    checkAligned(from, copy.bytes);
    if (read)
      std::memcpy(copy.data, locateGlobal(warp, from, read, Touch::Read), read);
    warp.shared->beginCopy(copy.address, copy.bytes, warp.firstThread + l);
    warp.copies.push_back(copy);
  });
}

void commitGroup(Warp &warp, const Instruction &, uint32_t lanes) {
  forLanes(lanes, [&](int l) { ++warp.committedGroups[l]; });
}

/// A copy lands as late as the program allows.
void waitGroup(Warp &warp, const Instruction &i, uint32_t lanes) {
  uint32_t allowed = i.operands.empty() ? 0 : warp.operand(i, 0)[0];
  if (i.operands.empty())
    commitGroup(warp, i, lanes);
  std::erase_if(warp.copies, [&](const PendingCopy &copy) {
    if (!(lanes >> copy.lane & 1) ||
        copy.group + allowed >= warp.committedGroups[copy.lane])
      return false;
    warp.lane = copy.lane;
    std::memcpy(warp.shared->endCopy(copy.address, copy.bytes,
                                     warp.firstThread + copy.lane),
                copy.data, copy.bytes);
    return true;
  });
}

} // namespace

bool decodeAccess(const Opcode &op, Instruction &i) {
  const std::string &name = op.name();
  if ((name == "ld" || name == "st") && i.type.bits >= 8) {
    static const Handler loads[] = {load<uint8_t>, load<uint16_t>,
                                    load<uint32_t>, load<uint64_t>};
    static const Handler stores[] = {store<uint8_t>, store<uint16_t>,
                                     store<uint32_t>, store<uint64_t>};
    int size = std::countr_zero(unsigned(i.type.bits / 8));
    i.run = name == "ld" ? loads[size] : stores[size];
  } else if (name == "atom" && i.type.count == 1) {
    auto named = [&](const char *operation) { return op.has(operation); };
    i.mode = std::ranges::find_if(Atomics, named) - Atomics;
    i.run = i.mode < std::ssize(Atomics) ? atomic : nullptr;
  } else if (name == "fence" || name == "membar") {
    // Every access is seen at once here.
    i.run = [](Warp &, const Instruction &, uint32_t) {};
  } else if (name == "cvta") {
    int64_t window = i.space == Space::Shared  ? SharedWindow
                     : i.space == Space::Local ? LocalWindow
                                               : 0;
    i.offsets[0] = op.has("to") ? -window : window;
    i.run = shiftAddress;
  } else if (name == "cp" && op.has("async") && !op.has("bulk")) {
    i.run = op.has("commit_group")                       ? commitGroup
            : op.has("wait_group") || op.has("wait_all") ? waitGroup
                                                         : beginCopy;
  }
  return i.run;
}

} // namespace sim
