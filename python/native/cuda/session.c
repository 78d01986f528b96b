// What the host program of a CUDA target calls: launches, copies, and single
// reads and writes of device memory. flowir/runtime/cuda/session.py opens the
// driver and fills in the session, so nothing here links against CUDA.

#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

// A kernel's parameters may take 4096 bytes, and each is given in one word.
#define MOST_ARGUMENTS 512

typedef struct {
  void (*fail)(const char *message); // Does not return.
  int (*cuGetErrorString)(int, const char **);
  int (*cuLaunchKernel)(void *, unsigned, unsigned, unsigned, unsigned,
                        unsigned, unsigned, unsigned, void *, void **, void **);
  int (*cuMemcpyDtoDAsync_v2)(uint64_t, uint64_t, size_t, void *);
  int (*cuMemcpyDtoHAsync_v2)(void *, uint64_t, size_t, void *);
  int (*cuMemsetD8Async)(uint64_t, uint8_t, size_t, void *);
  int (*cuMemsetD16Async)(uint64_t, uint16_t, size_t, void *);
  int (*cuMemsetD32Async)(uint64_t, uint32_t, size_t, void *);
  int (*cuStreamSynchronize)(void *);
  void *stream;
  void **kernels;
  // The word in which a kernel reports a failed check, or 0 if none can fail.
  uint64_t status;
  // Counts what a graph cannot replay.
  int64_t host_steps;
} Session;

static _Thread_local struct {
  Session *session;
  int count;
  int64_t words[MOST_ARGUMENTS];
  char message[1024];
} current;

static void check(int status, const char *call) {
  const char *cause = NULL;
  if (status == 0)
    return;
  if (current.session->cuGetErrorString(status, &cause) != 0)
    cause = "an unknown error";
  snprintf(current.message, sizeof current.message,
           "%s failed with CUDA error %d: %s", call, status, cause);
  current.session->fail(current.message);
}

#define CALL(name, ...) check(current.session->name(__VA_ARGS__), #name)

void flowir_cuda_enter(Session *session) {
  current.session = session;
  current.count = 0;
}

int64_t flowir_cuda_status(void) { return current.session->status; }

void flowir_cuda_argument(int64_t word) {
  current.words[current.count++] = word;
}

void flowir_cuda_launch(int64_t kernel, int64_t x, int64_t y, int64_t z,
                        int64_t width, int64_t height, int64_t depth,
                        int64_t shared_bytes) {
  Session *session = current.session;
  void *arguments[MOST_ARGUMENTS];
  for (int i = 0; i < current.count; i++)
    arguments[i] = &current.words[i];
  current.count = 0;
  if (x <= 0 || y <= 0 || z <= 0)
    return;
  if (x > INT32_MAX || y > 65535 || z > 65535)
    session->fail("a kernel needs more blocks than a CUDA grid can have");
  CALL(cuLaunchKernel, session->kernels[kernel], x, y, z, width, height, depth,
       shared_bytes, session->stream, arguments, NULL);
}

void flowir_cuda_copy(int64_t to, int64_t from, int64_t bytes) {
  if (bytes > 0 && to != from)
    CALL(cuMemcpyDtoDAsync_v2, to, from, bytes, current.session->stream);
}

// A memset carries its value with it, so it needs no wait and fits in a graph.
void flowir_cuda_write(int64_t to, int64_t word, int64_t bytes) {
  void *stream = current.session->stream;
  if (bytes == 1)
    CALL(cuMemsetD8Async, to, word, 1, stream);
  else if (bytes == 2)
    CALL(cuMemsetD16Async, to, word, 1, stream);
  else
    for (int at = 0; at < bytes; at += 4)
      CALL(cuMemsetD32Async, to + at, (uint64_t)word >> 8 * at, 1, stream);
}

int64_t flowir_cuda_read(int64_t from, int64_t bytes) {
  // These outlive a failure between the start of a copy and its end.
  static _Thread_local int64_t word;
  static _Thread_local int32_t failed;
  Session *session = current.session;
  word = failed = 0;
  session->host_steps++;
  CALL(cuMemcpyDtoHAsync_v2, &word, from, bytes, session->stream);
  if (session->status)
    CALL(cuMemcpyDtoHAsync_v2, &failed, session->status, 4, session->stream);
  CALL(cuStreamSynchronize, session->stream);
  // After a failed check the word may be anything. The caller finds the cause.
  if (failed)
    session->fail("a kernel failed a check");
  return word;
}
