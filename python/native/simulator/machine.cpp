#include "machine.h"

#include <algorithm>
#include <climits>

namespace sim {
namespace {

enum class Stop { Returned, AtBarrier, Exited };

uint32_t passing(Warp &warp, const Instruction &instruction, uint32_t lanes) {
  if (instruction.guard < 0)
    return lanes;
  const uint64_t *guard = warp.row(instruction.guard);
  uint32_t set = 0;
  for (int lane = 0; lane < WarpSize; ++lane)
    set |= uint32_t(guard[lane] & 1) << lane;
  return lanes & (instruction.negated ? ~set : set);
}

/// The lanes that must arrive before `active` may go on.
uint32_t required(Warp &warp, const Instruction &instruction, uint32_t active) {
  if (instruction.members < 0)
    return warp.present;
  uint32_t members = 0;
  forLanes(active, [&](int l) { members |= warp.row(instruction.members)[l]; });
  return members & warp.present;
}

/// Runs a warp to its next barrier. The lanes furthest behind go first, which
/// brings lanes that a branch parted together again. Lanes that reach a
/// collective instruction wait there for the others.
Stop run(Warp &warp) {
  const Instruction *code = warp.launch->kernel->code.data();
  uint32_t waiting = 0;
  while (uint32_t ready = warp.live & ~waiting) {
    int counter = INT_MAX, others = INT_MAX;
    forLanesFast(ready,
                 [&](int l) { counter = std::min(counter, warp.counters[l]); });
    uint32_t lanes = 0;
    forLanesFast(warp.live, [&](int l) {
      if (warp.counters[l] == counter)
        lanes |= 1u << l;
      else if (warp.counters[l] > counter)
        others = std::min(others, warp.counters[l]);
    });
    waiting &= ~lanes;
    auto moveTo = [&](uint32_t moved, int target) {
      forLanesFast(moved, [&](int l) { warp.counters[l] = target; });
      lanes &= ~moved;
    };

    while (lanes && counter < others) {
      const Instruction &instruction = *(warp.current = &code[counter]);
      uint32_t active = passing(warp, instruction, lanes);
      ++counter;
      if (!active)
        continue;
      switch (instruction.flow) {
      case Instruction::Plain:
        instruction.run(warp, instruction, active);
        break;
      case Instruction::Collective:
      case Instruction::Barrier:
        if (required(warp, instruction, active) & ~active) {
          waiting |= active;
          moveTo(active, counter - 1);
        } else if (instruction.flow == Instruction::Barrier) {
          moveTo(active, counter);
          return Stop::AtBarrier;
        } else {
          instruction.run(warp, instruction, active);
        }
        break;
      case Instruction::Branch:
        if (active == warp.live) {
          counter = instruction.targets[0];
          break;
        }
        moveTo(active, instruction.targets[0]);
        others = 0;
        break;
      case Instruction::Table:
        forLanes(active, [&](int l) {
          uint32_t choice = warp.operand(instruction, 0)[l];
          moveTo(1u << l, instruction.targets.at(choice));
        });
        others = 0;
        break;
      case Instruction::Return:
        warp.live &= ~active;
        lanes &= ~active;
        break;
      case Instruction::Exit:
        return Stop::Exited;
      }
    }
    moveTo(lanes, counter);
  }
  if (!waiting)
    return Stop::Returned;
  warp.lane = std::countr_zero(waiting);
  warp.current = &code[warp.counters[warp.lane]];
  throw Fault(LaunchFailed, warp.current->flow == Instruction::Barrier
                                ? "divergent barrier: only a part of the warp "
                                  "reaches it"
                                : "divergent warp instruction: only a part of "
                                  "the warp reaches it");
}

std::string triple(const uint64_t *registers) {
  return "(" + std::to_string(registers[0]) + ", " +
         std::to_string(registers[WarpSize]) + ", " +
         std::to_string(registers[2 * WarpSize]) + ")";
}

Fault blame(Warp &warp, const Fault &fault) {
  return Fault(fault.status, std::string(fault.what()) + ", in kernel " +
                                 warp.launch->kernel->name + " at PTX line " +
                                 std::to_string(warp.current->line) +
                                 ", block " + triple(warp.row(Ctaid)) +
                                 ", thread " +
                                 triple(warp.row(Tid) + warp.lane));
}

/// Returns false if a thread gave up by `exit`, as a failed assert does. What
/// the other threads would go on to do is of no use then, so the launch ends.
bool runBlock(std::vector<Warp> &warps, SharedMemory &shared,
              GlobalRaces &races) {
  shared.beginBlock();
  races.beginBlock();
  for (;; shared.barrier(), races.barrier()) {
    Warp *atBarrier = nullptr;
    for (Warp &warp : warps) {
      try {
        Stop stop = run(warp);
        if (stop == Stop::Exited)
          return false;
        if (stop == Stop::AtBarrier)
          atBarrier = &warp;
      } catch (const Fault &fault) {
        throw blame(warp, fault);
      }
    }
    if (!atBarrier)
      return true;
    for (Warp &warp : warps)
      if (!warp.live || warp.current != atBarrier->current)
        throw blame(*atBarrier,
                    Fault(LaunchFailed, "divergent barrier: thread " +
                                            std::to_string(warp.firstThread) +
                                            " does not reach it"));
  }
}

void broadcast(Warp &warp, int number, uint64_t value) {
  std::fill_n(warp.row(number), WarpSize, value);
}

} // namespace

void execute(const Launch &launch) {
  Kernel &kernel = *launch.kernel;
  auto [width, height, depth] = launch.block;
  unsigned threads = width * height * depth;
  std::vector<Warp> warps((threads + WarpSize - 1) / WarpSize);
  size_t fileWords = size_t(kernel.registers) * WarpSize;
  size_t readyWords = kernel.file.size();
  kernel.file.resize(std::max(readyWords, fileWords * warps.size()));
  SharedMemory shared;
  shared.resize(kernel.staticSharedBytes + launch.sharedBytes,
                kernel.cellBytes);
  GlobalRaces races(kernel.globalCellBytes);

  for (size_t w = 0; w < warps.size(); ++w) {
    Warp &warp = warps[w];
    warp.registers = &kernel.file[w * fileWords];
    warp.launch = &launch;
    warp.shared = &shared;
    warp.races = &races;
    warp.local.resize(kernel.localBytes * WarpSize);
    warp.firstThread = w * WarpSize;
    unsigned count = threads - warp.firstThread;
    warp.present = count >= WarpSize ? AllLanes : (1u << count) - 1;
    if (w * fileWords >= readyWords)
      for (auto [value, number] : kernel.literals)
        broadcast(warp, number, value);
    for (int axis = 0; axis < 3; ++axis) {
      broadcast(warp, Ntid + axis, launch.block[axis]);
      broadcast(warp, Nctaid + axis, launch.grid[axis]);
    }
    forLanes(warp.present, [&](int lane) {
      unsigned thread = warp.firstThread + lane;
      warp.row(Tid)[lane] = thread % width;
      warp.row(Tid + 1)[lane] = thread / width % height;
      warp.row(Tid + 2)[lane] = thread / width / height;
      warp.row(LaneId)[lane] = lane;
    });
  }

  for (unsigned z = 0; z < launch.grid[2]; ++z)
    for (unsigned y = 0; y < launch.grid[1]; ++y)
      for (unsigned x = 0; x < launch.grid[0]; ++x) {
        for (Warp &warp : warps) {
          broadcast(warp, Ctaid, x);
          broadcast(warp, Ctaid + 1, y);
          broadcast(warp, Ctaid + 2, z);
          warp.live = warp.present;
          warp.copies.clear();
          std::fill_n(warp.counters, WarpSize, 0);
        }
        if (!runBlock(warps, shared, races))
          return;
      }
  // A large kernel's registers take megabytes, and a model has many kernels.
  if (kernel.file.size() > 1 << 17)
    kernel.file = std::vector<uint64_t>();
}

} // namespace sim
