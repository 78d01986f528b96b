// Calls from Python, which a signal's handler may end, as Ctrl-C's does.

#define _GNU_SOURCE
#include "internal.h"

#include <sys/syscall.h>
#include <unistd.h>

// Of Python's stable ABI. The interpreter that loads this library has them.
void *PyEval_SaveThread(void);
void PyEval_RestoreThread(void *state);
int PyErr_CheckSignals(void);

static bool handler_has_raised(void *state) {
  // Only the main thread runs handlers, so no other needs to wait for the GIL.
  if (syscall(SYS_gettid) != getpid())
    return false;
  PyEval_RestoreThread(state);
  bool has_raised = PyErr_CheckSignals();
  PyEval_SaveThread();
  return has_raised;
}

// `flowir_invoke` for a caller that holds the GIL. What a handler raises is
// left as the pending exception.
FLOWIR_API const char *flowir_invoke_from_python(const FlowirOptions *options,
                                                 FlowirEntry entry,
                                                 const int64_t *arguments,
                                                 int64_t *results) {
  void *state = PyEval_SaveThread();
  Watch watch = {.must_stop = handler_has_raised, .context = state};
  const char *failure =
      flowir_invoke_watched(options, entry, arguments, results, watch);
  PyEval_RestoreThread(state);
  return failure;
}
