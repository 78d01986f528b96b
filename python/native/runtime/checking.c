// The checking allocator.
//
// A block is filled with poison and ends at an inaccessible page. Once freed
// it is inaccessible as a whole, and stays so while it is among the last few
// thousand. The fault that touching either raises becomes the call's failure.

#define _GNU_SOURCE
#include "internal.h"

#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#define QUARANTINE_BLOCKS 4096

atomic_bool flowir_checking;

static _Atomic(FlowirBlock *) quarantine[QUARANTINE_BLOCKS];
static atomic_size_t quarantine_cursor;
static struct sigaction previous_action;

// 0xfff5, repeated, is a NaN in f16, bf16, f32 and f64.
static unsigned char poison_at(const void *address) {
  return (uintptr_t)address % 2 ? 0xff : 0xf5;
}

void flowir_poison(void *data, size_t bytes) {
  for (unsigned char *at = data, *end = at + bytes; at < end; at++)
    *at = poison_at(at);
}

static bool is_poison(const char *at, const char *end) {
  for (; at < end; at++)
    if ((unsigned char)*at != poison_at(at))
      return false;
  return true;
}

void *flowir_guarded_get(size_t bytes, size_t alignment, Region *region) {
  size_t page = sysconf(_SC_PAGESIZE);
  size_t usable = round_up(bytes + 2 * alignment, page);
  char *start = mmap(NULL, usable + page, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED)
    return NULL;
  mprotect(start + usable, page, PROT_NONE);
  flowir_poison(start, usable);
  *region = (Region){start, usable + page};
  return (void *)((uintptr_t)(start + usable - bytes) / alignment * alignment);
}

bool flowir_guarded_intact(const FlowirBlock *block) {
  const char *data = block->data;
  const char *guard =
      block->region.start + block->region.bytes - sysconf(_SC_PAGESIZE);
  return is_poison(data - FLOWIR_ALIGNMENT, data) &&
         is_poison(data + block->bytes, guard);
}

void flowir_quarantine(FlowirBlock *block) {
  // Mapping over the region frees its pages and keeps its addresses.
  if (block->origin == FROM_GUARDED)
    mmap(block->region.start, block->region.bytes, PROT_NONE,
         MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED | MAP_NORESERVE, -1, 0);
  size_t slot = quarantine_cursor++ % QUARANTINE_BLOCKS;
  FlowirBlock *oldest = atomic_exchange(&quarantine[slot], block);
  if (oldest && oldest->origin == FROM_GUARDED)
    munmap(oldest->region.start, oldest->region.bytes);
  free(oldest);
}

static bool holds(const FlowirBlock *block, const char *address) {
  return block && block->origin == FROM_GUARDED &&
         address >= block->region.start &&
         address < block->region.start + block->region.bytes;
}

static void on_fault(int signal, siginfo_t *fault, void *context) {
  if (!flowir_checking || !flowir_thread.call) {
    // Not ours: it goes to the handler that was there, at once or when the
    // access faults again.
    if (previous_action.sa_flags & SA_SIGINFO)
      previous_action.sa_sigaction(signal, fault, context);
    else
      sigaction(signal, &previous_action, NULL);
    return;
  }
  for (size_t slot = 0; slot < QUARANTINE_BLOCKS; slot++) {
    FlowirBlock *block = quarantine[slot];
    if (holds(block, fault->si_addr))
      flowir_failf("use after free of a buffer of %lld bytes",
                   (long long)block->bytes);
  }
  flowir_fail("access outside a buffer");
}

void flowir_set_checking(int enabled) {
  if (atomic_exchange(&flowir_checking, enabled != 0) == (enabled != 0))
    return;
  // The handler leaves by a jump, so the signal must not stay blocked.
  struct sigaction action = {.sa_sigaction = on_fault,
                             .sa_flags = SA_SIGINFO | SA_NODEFER};
  static bool installed;
  struct sigaction current;
  sigaction(SIGSEGV, NULL, &current);
  if (enabled && !installed) {
    sigaction(SIGSEGV, &action, &previous_action);
    installed = true;
  } else if (!enabled && current.sa_sigaction == on_fault) {
    // A later handler, such as the GPU simulator's, stays and calls this one.
    sigaction(SIGSEGV, &previous_action, NULL);
    installed = false;
  }
}
