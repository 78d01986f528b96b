#include "races.h"

#include "memory.h"

#include <bit>

namespace sim {

GlobalRaces::GlobalRaces(unsigned cellBytes)
    : shift(std::countr_zero(cellBytes)) {}

inline void GlobalRaces::check(Access earlier, const char *verb,
                               uint64_t address, int warp) const {
  bool otherBlock = earlier.epoch && earlier.epoch < firstEpoch;
  if (!otherBlock && (earlier.epoch != epoch || earlier.warp == warp))
    return;
  throw Fault(LaunchFailed,
              "global-memory race at " + hex(address) + ": another " +
                  (otherBlock ? "block " : "warp ") + verb + " it" +
                  (otherBlock ? "" : ", and no barrier came between"));
}

inline void GlobalRaces::note(Access &access, int warp) const {
  // An access by an earlier block stays: it conflicts with all that follows.
  if (access.epoch && access.epoch < firstEpoch)
    return;
  bool alone = access.epoch != epoch || access.warp == warp;
  access = {epoch, alone ? warp : SeveralWarps};
}

void GlobalRaces::touch(uint64_t address, size_t bytes, int warp, Touch how) {
  if (uint64_t page = address / PageBytes; page != recentPage) {
    auto found = pages.try_emplace(page, PageBytes >> shift).first;
    recentPage = page;
    recentCells = found->second.data();
  }
  size_t offset = address % PageBytes;
  for (size_t i = offset >> shift; i <= (offset + bytes - 1) >> shift; ++i) {
    Cell &cell = recentCells[i];
    check(cell.write, "wrote", address, warp);
    if (how != Touch::Read)
      check(cell.read, "read", address, warp);
    if (how != Touch::Atomic)
      check(cell.atomic, "updated", address, warp);
    note(how == Touch::Read    ? cell.read
         : how == Touch::Write ? cell.write
                               : cell.atomic,
         warp);
  }
}

} // namespace sim
