// Warps and blocks. Every thread has its own registers and program counter;
// threads of a warp that stand at one instruction run it together.

#ifndef FLOWIR_SIMULATOR_MACHINE_H
#define FLOWIR_SIMULATOR_MACHINE_H

#include "memory.h"
#include "races.h"

#include <array>
#include <bit>

namespace sim {

constexpr int WarpSize = 32;
constexpr uint32_t AllLanes = ~0u;

struct Launch {
  Kernel *kernel;
  std::array<unsigned, 3> grid, block;
  size_t sharedBytes;
  std::vector<uint8_t> parameters;
};

/// A cp.async that has not been awaited.
struct PendingCopy {
  int lane;
  uint64_t group, address;
  size_t bytes;
  uint8_t data[16];
};

struct Warp {
  uint64_t *registers;
  const Launch *launch;
  SharedMemory *shared;
  GlobalRaces *races;
  std::vector<uint8_t> local;
  std::vector<PendingCopy> copies;
  uint64_t committedGroups[WarpSize];
  int firstThread;
  /// The lanes that the block has, and those of them that have not returned.
  uint32_t present, live;
  int counters[WarpSize];
  /// The instruction and the lane that a fault is blamed on.
  const Instruction *current;
  int lane;

  uint64_t *row(int number) { return registers + size_t(number) * WarpSize; }
  uint64_t *operand(const Instruction &instruction, size_t position) {
    return row(position < instruction.operands.size()
                   ? instruction.operands[position]
                   : int(Sink));
  }
};

template <class Visit> inline void forLanes(uint32_t lanes, Visit visit) {
  for (; lanes; lanes &= lanes - 1)
    visit(std::countr_zero(lanes));
}

/// As forLanes, with a counted loop for a whole warp: it pays for a short body.
template <class Visit> inline void forLanesFast(uint32_t lanes, Visit visit) {
  if (lanes != AllLanes)
    return forLanes(lanes, visit);
  for (int lane = 0; lane < WarpSize; ++lane)
    visit(lane);
}

void execute(const Launch &launch);

} // namespace sim

#endif
