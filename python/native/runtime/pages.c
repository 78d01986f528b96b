// Large regions, on huge pages where the system has them.
//
// A few freed regions are kept, so that a program that returns a large result
// on each call does not fault its pages in again each time.

#define _GNU_SOURCE
#include "internal.h"

#include <string.h>
#include <sys/mman.h>

#define GRANULE (64 * 1024)
#define HUGE_PAGE (2 * 1024 * 1024)
#define KEPT_REGIONS 16
#define KEPT_BYTES (256 * 1024 * 1024)

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static Region kept[KEPT_REGIONS]; // The oldest is first.
static size_t kept_count, kept_bytes;

static void take_lock(void) { pthread_mutex_lock(&lock); }
static void drop_lock(void) { pthread_mutex_unlock(&lock); }

__attribute__((constructor)) static void survive_fork(void) {
  pthread_atfork(take_lock, drop_lock, drop_lock);
}

static Region take_kept(size_t position) {
  Region region = kept[position];
  kept_bytes -= region.bytes;
  kept_count--;
  memmove(kept + position, kept + position + 1,
          (kept_count - position) * sizeof *kept);
  return region;
}

static Region map_region(size_t bytes) {
  size_t slack = bytes >= HUGE_PAGE ? HUGE_PAGE : 0;
  char *mapped = mmap(NULL, bytes + slack, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED)
    return (Region){0};
  if (!slack)
    return (Region){mapped, bytes};
  char *start = (char *)round_up((size_t)mapped, HUGE_PAGE);
  if (start != mapped)
    munmap(mapped, start - mapped);
  munmap(start + bytes, mapped + slack - start);
  madvise(start, bytes, MADV_HUGEPAGE);
  return (Region){start, bytes};
}

Region flowir_pages_get(size_t bytes) {
  bytes = round_up(bytes, bytes >= HUGE_PAGE / 2 ? HUGE_PAGE : GRANULE);
  Region found = {0};
  take_lock();
  // The newest fit is the likeliest to be in a cache still.
  for (size_t position = kept_count; position-- > 0 && !found.start;)
    if (kept[position].bytes >= bytes && kept[position].bytes / 2 < bytes)
      found = take_kept(position);
  drop_lock();
  return found.start ? found : map_region(bytes);
}

void flowir_pages_put(Region region) {
  if (region.bytes > KEPT_BYTES) {
    munmap(region.start, region.bytes);
    return;
  }
  take_lock();
  while (kept_count == KEPT_REGIONS || kept_bytes + region.bytes > KEPT_BYTES) {
    Region oldest = take_kept(0);
    munmap(oldest.start, oldest.bytes);
  }
  kept[kept_count++] = region;
  kept_bytes += region.bytes;
  drop_lock();
}
