// The runtime behind compiled programs: calls, failures, memory and threads.
// It is plain C, and knows nothing of MLIR or Python.

#ifndef FLOWIR_RUNTIME_H
#define FLOWIR_RUNTIME_H

#include <stddef.h>
#include <stdint.h>

// A library made by `--emit=library` defines this as empty to hide its copy.
#ifndef FLOWIR_API
#define FLOWIR_API __attribute__((visibility("default")))
#endif

#define FLOWIR_ALIGNMENT 64

// Where the data of buffers lives. Both null means host memory.
typedef struct {
  void *(*allocate)(size_t bytes);
  void (*release)(void *data);
} FlowirAllocator;

typedef struct {
  int64_t calls;
  int64_t nanoseconds;
} FlowirKernelTime;

typedef struct {
  int64_t threads;
  FlowirAllocator allocator;
  FlowirKernelTime *profile; // One for each kernel, or null.
} FlowirOptions;

// A counted buffer. Generated code reads the first field.
typedef struct FlowirBlock FlowirBlock;

typedef void (*FlowirEntry)(const int64_t *arguments, int64_t *results);
typedef void (*FlowirTask)(void *closure, int64_t index, int64_t worker);

// Called by the embedder.

// Runs `entry`. Returns null, or the cause of failure, which stays valid until
// this thread's next call. A failed call frees all that it allocated.
FLOWIR_API const char *flowir_invoke(const FlowirOptions *options,
                                     FlowirEntry entry,
                                     const int64_t *arguments,
                                     int64_t *results);
// Returns a host block that belongs to no call, or null.
FLOWIR_API FlowirBlock *flowir_block_new(int64_t bytes);
// Stores the allocations, the frees and the live bytes of the process.
FLOWIR_API void flowir_allocation_stats(int64_t stats[3]);
FLOWIR_API void flowir_set_checking(int enabled);
FLOWIR_API void flowir_poison(void *data, size_t bytes);
// Makes freshly written code executable. Returns 0 or an errno.
FLOWIR_API int flowir_seal_code(void *code, size_t bytes);

// Called by generated code, on any thread of a call.

FLOWIR_API __attribute__((noreturn)) void flowir_fail(const char *message);
// The cause is `message`, and in parentheses `format` with the two numbers.
FLOWIR_API __attribute__((noreturn)) void flowir_fail_with(const char *message,
                                                           const char *format,
                                                           long long first,
                                                           long long second);
FLOWIR_API void flowir_check_stack(void);
// Multiplies a byte count by a dimension; fails if it is negative or too big.
FLOWIR_API int64_t flowir_scale_size(int64_t bytes, int64_t dimension);
FLOWIR_API FlowirBlock *flowir_allocate(int64_t bytes, int64_t alignment);
// These four take null too, which stands for memory that is not counted.
FLOWIR_API void flowir_retain(FlowirBlock *block);
FLOWIR_API void flowir_release(FlowirBlock *block);
FLOWIR_API int64_t flowir_is_unique(FlowirBlock *block);
// Gives the embedder one reference to a result. Returns null if not counted.
FLOWIR_API FlowirBlock *flowir_hand_over(FlowirBlock *block);

// Runs `task` for each index below `count`, on workers numbered below
// `max_workers` (0 for no limit but the call's threads).
FLOWIR_API void flowir_parallel_for(FlowirTask task, void *closure,
                                    int64_t count, int64_t max_workers);
// The same, but every other time each worker goes through its share backwards,
// and so starts with the data that the time before left in its cache.
FLOWIR_API void flowir_alternating_for(FlowirTask task, void *closure,
                                       int64_t count, int64_t max_workers);
FLOWIR_API int64_t flowir_thread_count(void);
// Room for a task's closure, last in first out, for code that may not use the
// stack.
FLOWIR_API void *flowir_push_closure(int64_t bytes);
FLOWIR_API void flowir_pop_closure(void *closure);

// This is also where a call ends if its embedder was interrupted.
FLOWIR_API int64_t flowir_kernel_begin(void);
FLOWIR_API void flowir_kernel_end(int64_t kernel, int64_t began);

#endif
