// Races in global memory. Within one launch, blocks are never ordered, and the
// warps of a block only by its barriers. So two accesses of one cell race when
// one writes and nothing orders them, whatever order they ran in here.

#ifndef FLOWIR_SIMULATOR_RACES_H
#define FLOWIR_SIMULATOR_RACES_H

#include <cstddef>
#include <cstdint>
#include <unordered_map>
#include <vector>

namespace sim {

enum class Touch { Read, Write, Atomic };

/// The accesses of one launch.
class GlobalRaces {
public:
  explicit GlobalRaces(unsigned cellBytes);

  void beginBlock() { firstEpoch = ++epoch; }
  void barrier() { ++epoch; }
  /// An access is aligned to its size, so it lies in one page. Throws on a
  /// race.
  void touch(uint64_t address, size_t bytes, int warp, Touch how);

private:
  static constexpr uint64_t PageBytes = 1024;
  static constexpr int SeveralWarps = -1;

  struct Access {
    uint32_t epoch = 0;
    int32_t warp = 0;
  };
  struct Cell {
    Access read, write, atomic;
  };
  void check(Access earlier, const char *verb, uint64_t address,
             int warp) const;
  void note(Access &access, int warp) const;

  std::unordered_map<uint64_t, std::vector<Cell>> pages;
  uint64_t recentPage = 0;
  Cell *recentCells = nullptr;
  unsigned shift;
  uint32_t epoch = 0, firstEpoch = 0;
};

} // namespace sim

#endif
