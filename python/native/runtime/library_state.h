// The states of a library whose program has any. The generated file includes
// this after library.h, and after defining STATE_BYTES and
// `set_initial_values`, which writes the tensors that do not start as zeros.

#include <pthread.h>
#include <stdlib.h>

typedef struct State {
  // Tells this library's states from those of another one.
  const struct State *library;
  atomic_bool in_use;
  char *memory, *data;
} State;

static State own_state = {.library = &own_state};
// Several threads may copy one state: they take turns.
static pthread_mutex_t copying = PTHREAD_MUTEX_INITIALIZER;

static flowir_status allocate_values(State *state) {
  char *memory = calloc(1, STATE_BYTES + 64);
  if (!memory)
    return refuse(FLOWIR_EXECUTION_FAILED,
                  "out of memory: cannot allocate a state of %lld bytes",
                  (long long)STATE_BYTES);
  free(state->memory);
  state->memory = memory;
  state->data = memory + -(uintptr_t)memory % 64;
  set_initial_values(state->data);
  return FLOWIR_OK;
}

// Null becomes the library's own state.
static flowir_status state_take(State **given) {
  State *state = *given = *given ? *given : &own_state;
  if (state->library != &own_state)
    return refuse(FLOWIR_INVALID_ARGUMENT,
                  "the state belongs to another library");
  if (atomic_exchange(&state->in_use, 1))
    return refuse(FLOWIR_INVALID_ARGUMENT,
                  "the state is in use by another call");
  flowir_status status = state->memory ? FLOWIR_OK : allocate_values(state);
  if (status != FLOWIR_OK)
    state->in_use = 0;
  return status;
}

static void state_free(State *state) {
  if (state)
    free(state->memory);
  free(state);
}

static flowir_status state_new(State **result) {
  TRY(check_pointer("the place for the new state", result));
  State *state = calloc(1, sizeof *state);
  if (!state)
    return refuse(FLOWIR_EXECUTION_FAILED, "out of memory");
  state->library = &own_state;
  flowir_status status = allocate_values(state);
  if (status == FLOWIR_OK)
    *result = state;
  else
    state_free(state);
  return status;
}

static flowir_status state_copy(State *state, State **result) {
  pthread_mutex_lock(&copying);
  flowir_status status = state_take(&state);
  if (status == FLOWIR_OK) {
    status = state_new(result);
    if (status == FLOWIR_OK)
      memcpy((*result)->data, state->data, STATE_BYTES);
    state->in_use = 0;
  }
  pthread_mutex_unlock(&copying);
  return status;
}

static flowir_status state_reset(State *state) {
  TRY(state_take(&state));
  flowir_status status = allocate_values(state);
  state->in_use = 0;
  return status;
}

// The state's address is the word after the two of the workspace.
static inline flowir_status invoke_with_state(State *state, FlowirEntry entry,
                                              int64_t *words,
                                              int64_t *workspace,
                                              int64_t needed, int64_t alignment,
                                              int64_t *results) {
  TRY(state_take(&state));
  workspace[2] = (intptr_t)state->data;
  flowir_status status = invoke_with_workspace(entry, words, workspace, needed,
                                               alignment, results);
  state->in_use = 0;
  return status;
}
