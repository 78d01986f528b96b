// What the functions that `--emit=library` generates have in common. The
// generated file includes this after its own header, and after defining
// `cpu_is_supported` and the number of threads that it was compiled for.

#include "runtime.h"

#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

static _Thread_local char last_error[1024];
static atomic_int thread_count = DEFAULT_THREADS;

__attribute__((format(printf, 2, 3))) static flowir_status
refuse(flowir_status status, const char *format, ...) {
  va_list values;
  va_start(values, format);
  vsnprintf(last_error, sizeof last_error, format, values);
  va_end(values);
  return status;
}

#define TRY(step)                                                              \
  do {                                                                         \
    flowir_status status = (step);                                             \
    if (status != FLOWIR_OK)                                                   \
      return status;                                                           \
  } while (0)

static inline int64_t word_of(const void *scalar, size_t bytes) {
  int64_t word = 0;
  memcpy(&word, scalar, bytes);
  return word;
}

static inline flowir_status check_size(const char *name, int64_t size,
                                       int64_t bound) {
  if (size >= 0 && size <= bound)
    return FLOWIR_OK;
  return refuse(FLOWIR_INVALID_ARGUMENT, "%s must be from 0 to %lld, not %lld",
                name, (long long)bound, (long long)size);
}

static inline flowir_status check_equal(const char *name, int64_t size,
                                        const char *other, int64_t other_size) {
  if (size == other_size)
    return FLOWIR_OK;
  return refuse(FLOWIR_INVALID_ARGUMENT, "%s is %lld, but %s is %lld", other,
                (long long)other_size, name, (long long)size);
}

// `words` are an address and `rank` sizes. Only an empty buffer may be null.
static inline flowir_status check_buffer(const char *name, const int64_t *words,
                                         int rank) {
  for (int axis = 0; axis < rank; axis++)
    if (words[1 + axis] == 0)
      return FLOWIR_OK;
  return words[0] ? FLOWIR_OK
                  : refuse(FLOWIR_INVALID_ARGUMENT, "%s is null", name);
}

static inline flowir_status check_pointer(const char *name, const void *value) {
  return check_buffer(name, &(int64_t){(intptr_t)value}, 0);
}

static flowir_status invoke(FlowirEntry entry, const int64_t *words,
                            int64_t *results) {
  if (!cpu_is_supported())
    return refuse(FLOWIR_UNSUPPORTED_CPU, "this CPU lacks one of " FEATURES);
  FlowirOptions options = {.threads = thread_count};
  const char *failure = flowir_invoke(&options, entry, words, results);
  return failure ? refuse(FLOWIR_EXECUTION_FAILED, "%s", failure) : FLOWIR_OK;
}

static inline flowir_status query_sizes(FlowirEntry entry, const int64_t *words,
                                        int64_t *sizes, int count) {
  TRY(invoke(entry, words, sizes));
  for (int position = 0; position < count; position++)
    if (sizes[position] < 0)
      return refuse(FLOWIR_EXECUTION_FAILED, "a size is negative or overflows");
  return FLOWIR_OK;
}

// `workspace` is the last two of `words`. Null asks for a temporary one.
static flowir_status invoke_with_workspace(FlowirEntry entry, int64_t *words,
                                           int64_t *workspace, int64_t needed,
                                           int64_t alignment,
                                           int64_t *results) {
  if (!needed)
    return invoke(entry, words, results);
  if (workspace[0]) {
    if ((uint64_t)workspace[1] < (uint64_t)needed || workspace[0] % alignment)
      return refuse(FLOWIR_BAD_WORKSPACE,
                    "the workspace must have %lld bytes, aligned to %lld",
                    (long long)needed, (long long)alignment);
    workspace[1] = needed;
    return invoke(entry, words, results);
  }
  FlowirBlock *block =
      needed < INT64_MAX - alignment ? flowir_block_new(needed + alignment) : 0;
  if (!block)
    return refuse(FLOWIR_EXECUTION_FAILED,
                  "out of memory: cannot allocate %lld bytes",
                  (long long)needed);
  intptr_t data = (intptr_t)*(void **)block;
  workspace[0] = (data + alignment - 1) / alignment * alignment;
  workspace[1] = needed;
  flowir_status status = invoke(entry, words, results);
  flowir_release(block);
  return status;
}
