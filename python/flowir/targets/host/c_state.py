"""The part of a shared library's header and source that makes, resets and copies states."""

from collections.abc import Sequence

from flowir.runtime.state import StateTensor, state_bytes

NAMES = ("state", "state_new", "state_copy", "state_reset", "state_free")

_HEADER = """\
/* What the functions change: {size} bytes. One call at a time may use a state, and a second is
   refused. A null state is the library's own, but for {prefix}_state_free. */
typedef struct {prefix}_state {prefix}_state;
flowir_status {prefix}_state_new({prefix}_state **state);
flowir_status {prefix}_state_copy({prefix}_state *state, {prefix}_state **copy);
flowir_status {prefix}_state_reset({prefix}_state *state);
void {prefix}_state_free({prefix}_state *state);

"""

_SOURCE = """\
{declarations}
#define STATE_BYTES {size}
static void set_initial_values(char *data) {{
{copies}
}}

#include "library_state.h"

flowir_status {prefix}_state_new({prefix}_state **state) {{ return state_new((State **)state); }}
flowir_status {prefix}_state_copy({prefix}_state *state, {prefix}_state **copy) {{
  return state_copy((State *)state, (State **)copy);
}}
flowir_status {prefix}_state_reset({prefix}_state *state) {{ return state_reset((State *)state); }}
void {prefix}_state_free({prefix}_state *state) {{ state_free((State *)state); }}

"""


def state_interface(tensors: Sequence[StateTensor], prefix: str) -> tuple[str, str]:
    """Text for the header and for the source. A program without state gets none."""
    if not tensors:
        return "", ""
    filled, size = [tensor for tensor in tensors if tensor.initial], state_bytes(tensors)
    source = _SOURCE.format(
        prefix=prefix,
        size=size,
        declarations="\n".join(f"extern const char {t.initial}[];" for t in filled),
        copies="\n".join(f"  memcpy(data + {t.offset}, {t.initial}, {t.bytes});" for t in filled),
    )
    return _HEADER.format(prefix=prefix, size=size), source
