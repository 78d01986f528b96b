// What the runtime's files share with each other.

#ifndef FLOWIR_INTERNAL_H
#define FLOWIR_INTERNAL_H

#include "runtime.h"

#include <pthread.h>
#include <setjmp.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <time.h>

#define MESSAGE_BYTES 1024

// Asks the embedder now and then, on the calling thread, whether to give up.
typedef struct {
  bool (*must_stop)(void *context); // Or null.
  void *context;
  int64_t next; // The time of the next question; 0 before the first kernel.
  unsigned functions; // Entered so far.
} Watch;

typedef struct Call {
  const FlowirOptions *options;
  Watch watch;
  pthread_mutex_t lock; // Guards `blocks`: tasks may allocate.
  FlowirBlock *blocks;
  atomic_bool failed;
  char *message;
} Call;

// Memory from `pages_get` or `guarded_get`.
typedef struct {
  char *start;
  size_t bytes;
} Region;

typedef enum { FROM_HEAP, FROM_PAGES, FROM_GUARDED, FROM_DEVICE } Origin;

struct FlowirBlock {
  void *data;
  int64_t bytes;
  atomic_int_fast64_t references;
  int64_t handed_over;
  Call *call; // Null once the embedder owns the block.
  FlowirBlock *previous, *next;
  Origin origin;
  Region region;
  void (*release)(void *data);
  bool checked; // Its record outlives it, to tell a second free.
};

typedef struct {
  Call *call;
  jmp_buf *on_failure;
  bool in_task;
  size_t closure_bytes; // What `flowir_push_closure` has handed out.
} ThreadState;

extern _Thread_local ThreadState flowir_thread;
extern atomic_bool flowir_checking;

static inline int64_t nanoseconds_now(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1000000000LL + now.tv_nsec;
}

static inline size_t round_up(size_t value, size_t step) {
  return (value + step - 1) / step * step;
}

// call.c
__attribute__((noreturn, format(printf, 1, 2))) void
flowir_failf(const char *format, ...);
const char *flowir_invoke_watched(const FlowirOptions *options,
                                  FlowirEntry entry, const int64_t *arguments,
                                  int64_t *results, Watch watch);

// blocks.c: frees what `call` still owns. Returns the bytes that it leaked.
int64_t flowir_settle_blocks(Call *call, int64_t *leaked_blocks);

// pages.c
Region flowir_pages_get(size_t bytes);
void flowir_pages_put(Region region);

// checking.c
void *flowir_guarded_get(size_t bytes, size_t alignment, Region *region);
bool flowir_guarded_intact(const FlowirBlock *block);
void flowir_quarantine(FlowirBlock *block);

#endif
