// Counted buffers. Records are apart from data, which may be on a device.

#define _GNU_SOURCE
#include "internal.h"

#include <stdlib.h>

// From here on malloc would map fresh pages, which fault when first written.
#define LARGE_BYTES (128 * 1024)
#define PAGE_ALIGNMENT 4096
#define MOST_BYTES (INT64_C(1) << 62)
// What upstream's lowering gives a global as its allocated pointer.
#define GLOBAL_MARK ((FlowirBlock *)0xdeadbeef)

static atomic_int_fast64_t allocations, frees, live_bytes;

static bool is_counted(FlowirBlock *block) {
  return block && block != GLOBAL_MARK;
}

static void find_data(FlowirBlock *block, size_t alignment,
                      const FlowirAllocator *allocator) {
  size_t bytes = block->bytes;
  if (allocator && allocator->allocate) {
    block->origin = FROM_DEVICE;
    block->release = allocator->release;
    block->data = allocator->allocate(bytes ? bytes : 1);
  } else if (block->checked) {
    block->origin = FROM_GUARDED;
    block->data = flowir_guarded_get(bytes, alignment, &block->region);
  } else if (bytes >= LARGE_BYTES && alignment <= PAGE_ALIGNMENT) {
    block->origin = FROM_PAGES;
    block->region = flowir_pages_get(bytes);
    block->data = block->region.start;
  } else {
    // Aligning by hand keeps to malloc's fast per-thread bins.
    block->origin = FROM_HEAP;
    block->region.start = malloc(bytes + alignment);
    block->data = (void *)round_up((size_t)block->region.start, alignment);
  }
}

static FlowirBlock *create(int64_t bytes, int64_t alignment,
                           const FlowirAllocator *allocator) {
  if (bytes < 0 || bytes > MOST_BYTES)
    return NULL;
  FlowirBlock *block = malloc(sizeof *block);
  if (!block)
    return NULL;
  *block = (FlowirBlock){
      .bytes = bytes, .references = 1, .checked = flowir_checking};
  find_data(block, alignment < FLOWIR_ALIGNMENT ? FLOWIR_ALIGNMENT : alignment,
            allocator);
  if (!block->data) {
    free(block);
    return NULL;
  }
  allocations++;
  live_bytes += bytes;
  return block;
}

static void destroy(FlowirBlock *block) {
  frees++;
  live_bytes -= block->bytes;
  block->references = 0;
  if (block->origin == FROM_DEVICE)
    block->release(block->data);
  else if (block->origin == FROM_PAGES)
    flowir_pages_put(block->region);
  else if (block->origin == FROM_HEAP)
    free(block->region.start);
  if (block->checked)
    flowir_quarantine(block);
  else
    free(block);
}

static void leave_call(FlowirBlock *block) {
  Call *call = block->call;
  pthread_mutex_lock(&call->lock);
  if (block->previous)
    block->previous->next = block->next;
  else
    call->blocks = block->next;
  if (block->next)
    block->next->previous = block->previous;
  pthread_mutex_unlock(&call->lock);
  block->call = NULL;
}

static void require_alive(FlowirBlock *block, const char *fault) {
  if (block->references <= 0 && flowir_thread.call)
    flowir_failf("%s of a buffer of %lld bytes", fault,
                 (long long)block->bytes);
}

static void require_intact(FlowirBlock *block) {
  if (block->origin == FROM_GUARDED && flowir_thread.call &&
      !flowir_guarded_intact(block))
    flowir_failf("write outside a buffer of %lld bytes",
                 (long long)block->bytes);
}

int64_t flowir_scale_size(int64_t bytes, int64_t dimension) {
  int64_t product;
  if (dimension < 0)
    flowir_failf("a buffer's dimension is negative: %lld",
                 (long long)dimension);
  if (__builtin_mul_overflow(bytes, dimension, &product))
    flowir_fail("out of memory: a buffer's size overflows 64 bits");
  return product;
}

FlowirBlock *flowir_block_new(int64_t bytes) {
  return create(bytes, FLOWIR_ALIGNMENT, NULL);
}

FlowirBlock *flowir_allocate(int64_t bytes, int64_t alignment) {
  Call *call = flowir_thread.call;
  FlowirBlock *block = create(bytes, alignment, &call->options->allocator);
  if (!block)
    flowir_failf("out of memory: cannot allocate %lld bytes", (long long)bytes);
  block->call = call;
  pthread_mutex_lock(&call->lock);
  block->next = call->blocks;
  if (block->next)
    block->next->previous = block;
  call->blocks = block;
  pthread_mutex_unlock(&call->lock);
  return block;
}

void flowir_retain(FlowirBlock *block) {
  if (!is_counted(block))
    return;
  require_alive(block, "use after free: retain");
  block->references++;
}

void flowir_release(FlowirBlock *block) {
  if (!is_counted(block))
    return;
  require_alive(block, "double free");
  require_intact(block);
  if (atomic_fetch_sub(&block->references, 1) != 1)
    return;
  if (block->call)
    leave_call(block);
  destroy(block);
}

int64_t flowir_is_unique(FlowirBlock *block) {
  if (!is_counted(block))
    return false;
  require_alive(block, "use after free: count");
  return block->references == 1;
}

FlowirBlock *flowir_hand_over(FlowirBlock *block) {
  if (!is_counted(block))
    return NULL;
  require_alive(block, "use after free: return");
  require_intact(block);
  block->handed_over++;
  return block;
}

int64_t flowir_settle_blocks(Call *call, int64_t *leaked_blocks) {
  // Programs on memrefs often never free. Only checking calls that a fault.
  int64_t leaked_bytes = 0;
  for (FlowirBlock *block = call->blocks; block; block = block->next) {
    if (!call->failed && block->checked &&
        block->references > block->handed_over) {
      ++*leaked_blocks;
      leaked_bytes += block->bytes;
    }
  }
  bool keep_results = !call->failed && !*leaked_blocks;
  for (FlowirBlock *block = call->blocks, *next; block; block = next) {
    next = block->next;
    block->call = NULL;
    if (keep_results && block->handed_over)
      block->references = block->handed_over;
    else
      destroy(block);
  }
  return leaked_bytes;
}

void flowir_allocation_stats(int64_t stats[3]) {
  stats[0] = allocations;
  stats[1] = frees;
  stats[2] = live_bytes;
}
