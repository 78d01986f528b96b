#include "memory.h"

#include <atomic>
#include <bit>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <sys/mman.h>
#include <unistd.h>

namespace sim {
namespace {

/// What cuMemAlloc promises. It is also the gap left between allocations.
constexpr size_t Alignment = 256;

uint64_t rangeBegin, rangeBytes, pageBytes;
std::atomic<uint64_t> touchedByHost;
struct sigaction previousActions[2];

/// Lets a stray host access go on against a blank page, so that it can be
/// reported as an error and the process lives.
void onFault(int signal, siginfo_t *info, void *context) {
  uint64_t address = uint64_t(info->si_addr);
  if (address - rangeBegin < rangeBytes) {
    touchedByHost = address;
    void *page = reinterpret_cast<void *>(address & ~(pageBytes - 1));
    if (mprotect(page, pageBytes, PROT_READ | PROT_WRITE) == 0)
      return;
  }
  struct sigaction &previous = previousActions[signal == SIGBUS];
  if (previous.sa_flags & SA_SIGINFO)
    return previous.sa_sigaction(signal, info, context);
  sigaction(signal, &previous, nullptr);
  raise(signal);
}

void reserveRange() {
  pageBytes = sysconf(_SC_PAGESIZE);
  for (size_t bytes = size_t(1) << 38; bytes >= 1 << 28; bytes /= 2) {
    void *range = mmap(nullptr, bytes, PROT_NONE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (range == MAP_FAILED)
      continue;
    rangeBegin = uint64_t(range);
    rangeBytes = bytes;
    struct sigaction action = {};
    action.sa_sigaction = onFault;
    // The runtime's handler, which this one may call, leaves by a jump.
    action.sa_flags = SA_SIGINFO | SA_ONSTACK | SA_NODEFER;
    sigaction(SIGSEGV, &action, &previousActions[0]);
    sigaction(SIGBUS, &action, &previousActions[1]);
    return;
  }
  throw Fault(OutOfMemory, "no address range is left for the device");
}

size_t footprint(size_t bytes) {
  return (bytes + 2 * Alignment - 1) & ~(Alignment - 1);
}

} // namespace

std::string hex(uint64_t value) {
  char text[24];
  std::snprintf(text, sizeof text, "0x%llx", (unsigned long long)value);
  return text;
}

GlobalMemory &globalMemory() {
  // Never destroyed: Python may free buffers while the process exits.
  static auto *memory = new GlobalMemory;
  return *memory;
}

uint64_t GlobalMemory::allocate(size_t bytes) {
  if (bytes == 0)
    throw Fault(InvalidValue, "an allocation of no bytes");
  if (!rangeBegin)
    reserveRange();
  if (used > capacity || bytes > capacity - used)
    throw Fault(OutOfMemory, "out of memory");
  // Addresses are reused as late as possible, so that a use after free faults.
  for (uint64_t address : {std::max(next, rangeBegin), rangeBegin}) {
    for (auto it = allocations.lower_bound(address);
         it != allocations.end() && it->first < address + footprint(bytes);
         ++it)
      address = it->first + footprint(it->second.bytes);
    if (address + footprint(bytes) > rangeBegin + rangeBytes)
      continue;
    auto *data = static_cast<uint8_t *>(std::malloc(bytes));
    if (!data)
      break;
    // All ones is a NaN in every format, so a read before a write shows.
    std::memset(data, 0xff, bytes);
    allocations[address] = {address, bytes, data};
    next = address + footprint(bytes);
    used += bytes;
    return address;
  }
  throw Fault(OutOfMemory, "out of memory");
}

void GlobalMemory::release(uint64_t address) {
  auto it = allocations.find(address);
  if (it == allocations.end())
    throw Fault(InvalidValue, hex(address) + " is not an allocation");
  used -= it->second.bytes;
  std::free(it->second.data);
  allocations.erase(it);
  recent = {};
}

uint8_t *GlobalMemory::search(uint64_t address, size_t bytes) {
  std::string where = "no allocation";
  if (auto it = allocations.upper_bound(address); it != allocations.begin()) {
    const Allocation &near = (--it)->second;
    uint64_t offset = address - near.address;
    if (offset < near.bytes && bytes <= near.bytes - offset) {
      recent = near;
      return near.data + offset;
    }
    if (address - rangeBegin < rangeBytes)
      where = "offset " + std::to_string(offset) + " of an allocation of " +
              std::to_string(near.bytes);
  }
  throw Fault(IllegalAddress, "out-of-bounds access of " +
                                  std::to_string(bytes) + " bytes at " +
                                  hex(address) + " (" + where + ")");
}

void GlobalMemory::checkHostAccess() {
  if (uint64_t address = touchedByHost.exchange(0)) {
    mprotect(reinterpret_cast<void *>(rangeBegin), rangeBytes, PROT_NONE);
    throw Fault(IllegalAddress,
                "the host read or wrote device memory at " + hex(address));
  }
}

void SharedMemory::resize(size_t bytes, unsigned cellBytes) {
  shift = std::countr_zero(cellBytes);
  data.resize(bytes);
  shadow.assign((bytes + cellBytes - 1) >> shift, Cell());
}

template <class Visit>
void SharedMemory::cells(uint64_t address, size_t bytes, Visit visit) {
  if (address >= data.size() || bytes > data.size() - address)
    throw Fault(IllegalAddress, "out-of-bounds access of shared memory at " +
                                    hex(address) + " of " + hex(data.size()));
  for (size_t i = address >> shift; i <= (address + bytes - 1) >> shift; ++i)
    visit(shadow[i]);
}

inline void SharedMemory::checkSettled(const Cell &cell, uint64_t address,
                                       int thread) const {
  if (cell.copying && cell.written >= firstEpoch)
    throw Fault(LaunchFailed, "shared memory at " + hex(address) +
                                  " is used before its cp.async was awaited");
  if (cell.written == epoch && cell.writer != thread)
    throw Fault(LaunchFailed, "shared-memory race at " + hex(address) +
                                  ": thread " + std::to_string(cell.writer) +
                                  " wrote it, and no barrier came between");
}

const uint8_t *SharedMemory::read(uint64_t address, size_t bytes, int thread) {
  cells(address, bytes, [&](Cell &cell) {
    checkSettled(cell, address, thread);
    if (cell.written < firstEpoch)
      throw Fault(LaunchFailed,
                  "shared-memory race at " + hex(address) +
                      ": it is read before any thread has written it");
    bool alone = cell.read != epoch || cell.reader == thread;
    cell.reader = alone ? thread : SeveralThreads;
    cell.read = epoch;
  });
  return &data[address];
}

uint8_t *SharedMemory::write(uint64_t address, size_t bytes, int thread) {
  cells(address, bytes, [&](Cell &cell) {
    checkSettled(cell, address, thread);
    if (cell.read == epoch && cell.reader != thread)
      throw Fault(LaunchFailed,
                  "shared-memory race at " + hex(address) +
                      ": another thread read it, and no barrier came between");
    cell.written = epoch;
    cell.writer = thread;
    cell.copying = false;
  });
  return &data[address];
}

void SharedMemory::beginCopy(uint64_t address, size_t bytes, int thread) {
  write(address, bytes, thread);
  cells(address, bytes, [](Cell &cell) { cell.copying = true; });
}

uint8_t *SharedMemory::endCopy(uint64_t address, size_t bytes, int thread) {
  cells(address, bytes, [](Cell &cell) { cell.copying = false; });
  return write(address, bytes, thread);
}

} // namespace sim
