// Calls and their failures.
//
// A failure jumps straight out of generated code, so that code carries no
// status. This is safe since it owns nothing but blocks, which the call lists.

#define _GNU_SOURCE
#include "internal.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

// Room that a frame, a kernel below it and the C library may still need.
#define STACK_RESERVE (256 * 1024)
// A question may have to wait 5 ms for Python's GIL.
#define POLL_NANOSECONDS 200000000
#define FUNCTIONS_PER_POLL 256

_Thread_local ThreadState flowir_thread;
static _Thread_local char message_of_thread[MESSAGE_BYTES];
static _Thread_local uintptr_t stack_floor;

void flowir_failf(const char *format, ...) {
  Call *call = flowir_thread.call;
  // Several tasks may fail at once. The first one gives the cause.
  if (!atomic_exchange(&call->failed, true)) {
    va_list values;
    va_start(values, format);
    vsnprintf(call->message, MESSAGE_BYTES, format, values);
    va_end(values);
  }
  _longjmp(*flowir_thread.on_failure, 1);
}

void flowir_fail(const char *message) { flowir_failf("%s", message); }

void flowir_fail_with(const char *message, const char *format, long long first,
                      long long second) {
  char numbers[96];
  snprintf(numbers, sizeof numbers, format, first, second);
  flowir_failf("%s (%s)", message, numbers);
}

static __attribute__((noinline)) void
run_guarded(FlowirEntry entry, const int64_t *arguments, int64_t *results) {
  jmp_buf on_failure;
  flowir_thread.on_failure = &on_failure;
  if (!_setjmp(on_failure))
    entry(arguments, results);
  flowir_thread.on_failure = NULL;
}

const char *flowir_invoke(const FlowirOptions *options, FlowirEntry entry,
                          const int64_t *arguments, int64_t *results) {
  return flowir_invoke_watched(options, entry, arguments, results, (Watch){0});
}

const char *flowir_invoke_watched(const FlowirOptions *options,
                                  FlowirEntry entry, const int64_t *arguments,
                                  int64_t *results, Watch watch) {
  Call call = {.options = options,
               .watch = watch,
               .lock = PTHREAD_MUTEX_INITIALIZER,
               .message = message_of_thread};
  // An external kernel may call another program, so calls nest.
  ThreadState outer = flowir_thread;
  flowir_thread.call = &call;
  run_guarded(entry, arguments, results);
  flowir_thread = outer;

  if (call.blocks) {
    int64_t blocks = 0;
    int64_t bytes = flowir_settle_blocks(&call, &blocks);
    if (blocks) {
      snprintf(call.message, MESSAGE_BYTES,
               "leak: %lld buffers of %lld bytes in all were never freed",
               (long long)blocks, (long long)bytes);
      return call.message;
    }
  }
  return call.failed ? call.message : NULL;
}

static void poll_embedder(Watch *watch) {
  if (!watch->must_stop || flowir_thread.in_task)
    return;
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC_COARSE, &time);
  int64_t now = time.tv_sec * 1000000000LL + time.tv_nsec;
  if (now < watch->next)
    return;
  bool is_first = !watch->next;
  watch->next = now + POLL_NANOSECONDS;
  if (!is_first && watch->must_stop(watch->context))
    flowir_fail("the call was interrupted");
}

static uintptr_t find_stack_floor(void) {
  pthread_attr_t attributes;
  void *lowest;
  size_t bytes;
  if (pthread_getattr_np(pthread_self(), &attributes))
    return 1;
  pthread_attr_getstack(&attributes, &lowest, &bytes);
  pthread_attr_destroy(&attributes);
  size_t reserve = bytes / 2 < STACK_RESERVE ? bytes / 2 : STACK_RESERVE;
  return (uintptr_t)lowest + reserve;
}

void flowir_check_stack(void) {
  if (!stack_floor)
    stack_floor = find_stack_floor();
  uintptr_t here = (uintptr_t)__builtin_frame_address(0);
  // A frame far below the floor is on another stack, such as a fiber's.
  if (here < stack_floor && stack_floor - here < 2 * STACK_RESERVE)
    flowir_fail("the recursion is too deep for this thread's stack");
  // Recursion can take as long as a loop.
  Watch *watch = &flowir_thread.call->watch;
  if (!flowir_thread.in_task && ++watch->functions % FUNCTIONS_PER_POLL == 0)
    poll_embedder(watch);
}

int64_t flowir_kernel_begin(void) {
  poll_embedder(&flowir_thread.call->watch);
  return flowir_thread.call->options->profile ? nanoseconds_now() : 0;
}

void flowir_kernel_end(int64_t kernel, int64_t began) {
  if (!began)
    return;
  FlowirKernelTime *time = &flowir_thread.call->options->profile[kernel];
  __atomic_fetch_add(&time->nanoseconds, nanoseconds_now() - began,
                     __ATOMIC_RELAXED);
  __atomic_fetch_add(&time->calls, 1, __ATOMIC_RELAXED);
}

int flowir_seal_code(void *code, size_t bytes) {
  __builtin___clear_cache((char *)code, (char *)code + bytes);
  return mprotect(code, bytes, PROT_READ | PROT_EXEC) ? errno : 0;
}
