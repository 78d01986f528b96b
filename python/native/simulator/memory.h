// Global and shared memory, with every access checked.

#ifndef FLOWIR_SIMULATOR_MEMORY_H
#define FLOWIR_SIMULATOR_MEMORY_H

#include "program.h"

#include <memory>

namespace sim {

std::string hex(uint64_t value);

/// Device addresses lie in a range that the host may not touch. The bytes
/// themselves are kept elsewhere.
class GlobalMemory {
public:
  size_t capacity = size_t(16) << 30, used = 0;

  uint64_t allocate(size_t bytes);
  void release(uint64_t address);
  /// Where the bytes are kept. Throws unless one allocation holds them all.
  uint8_t *find(uint64_t address, size_t bytes) {
    uint64_t offset = address - recent.address;
    if (offset >= recent.bytes || bytes > recent.bytes - offset)
      return search(address, bytes);
    return recent.data + offset;
  }
  /// Throws if the host has touched a device address since the last check.
  void checkHostAccess();

private:
  struct Allocation {
    uint64_t address = 0;
    size_t bytes = 0;
    uint8_t *data = nullptr;
  };
  uint8_t *search(uint64_t address, size_t bytes);

  std::map<uint64_t, Allocation> allocations;
  Allocation recent;
  uint64_t next = 0;
};

GlobalMemory &globalMemory();

/// A block's shared memory. Two threads race when they touch one cell between
/// the same two barriers and one of them writes, so a race is found whatever
/// order the threads ran in.
class SharedMemory {
public:
  /// The reader of a cell that more than one thread has read.
  static constexpr int SeveralThreads = -1;

  void resize(size_t bytes, unsigned cellBytes);
  void beginBlock() { firstEpoch = ++epoch; }
  void barrier() { ++epoch; }
  const uint8_t *read(uint64_t address, size_t bytes, int thread);
  uint8_t *write(uint64_t address, size_t bytes, int thread);
  /// From the start of an asynchronous copy to its end, no access is allowed.
  void beginCopy(uint64_t address, size_t bytes, int thread);
  uint8_t *endCopy(uint64_t address, size_t bytes, int thread);

private:
  struct Cell {
    uint32_t written = 0, read = 0;
    int16_t writer = 0, reader = 0;
    bool copying = false;
  };
  template <class Visit> void cells(uint64_t address, size_t bytes, Visit);
  void checkSettled(const Cell &, uint64_t address, int thread) const;

  std::vector<uint8_t> data;
  std::vector<Cell> shadow;
  unsigned shift = 0;
  uint32_t epoch = 0, firstEpoch = 0;
};

} // namespace sim

#endif
