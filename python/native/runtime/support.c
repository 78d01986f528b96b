// Functions that upstream's lowerings and LLVM's code generators call by name.

#include "runtime.h"

#include <string.h>

// A strided copy, for memref.copy.

typedef struct {
  void *allocated;
  char *data;
  int64_t offset;
  int64_t sizes_and_strides[];
} Descriptor;

typedef struct {
  int64_t rank;
  Descriptor *descriptor;
} UnrankedMemref;

typedef struct {
  const int64_t *sizes, *from_strides, *to_strides;
  int64_t element_bytes;
  int64_t outer_rank; // Dimensions outside the run that both keep contiguous.
  int64_t run_bytes;
} Copy;

static void copy_from(const Copy *copy, int64_t axis, const char *from,
                      char *to) {
  int64_t from_step = copy->from_strides[axis] * copy->element_bytes;
  int64_t to_step = copy->to_strides[axis] * copy->element_bytes;
  for (int64_t left = copy->sizes[axis]; left > 0; left--) {
    if (axis + 1 < copy->outer_rank)
      copy_from(copy, axis + 1, from, to);
    else if (copy->run_bytes == 4)
      memmove(to, from, 4);
    else if (copy->run_bytes == 8)
      memmove(to, from, 8);
    else
      memmove(to, from, copy->run_bytes);
    from += from_step;
    to += to_step;
  }
}

FLOWIR_API void memrefCopy(int64_t element_bytes, UnrankedMemref *source,
                           UnrankedMemref *target) {
  Descriptor *from = source->descriptor, *to = target->descriptor;
  int64_t rank = source->rank;
  Copy copy = {.sizes = from->sizes_and_strides,
               .from_strides = from->sizes_and_strides + rank,
               .to_strides = to->sizes_and_strides + rank,
               .element_bytes = element_bytes,
               .outer_rank = rank};
  for (int64_t axis = 0; axis < rank; axis++)
    if (copy.sizes[axis] == 0)
      return;
  int64_t run = 1;
  for (int64_t axis = rank - 1; axis >= 0; axis--) {
    if (copy.sizes[axis] != 1 &&
        (copy.from_strides[axis] != run || copy.to_strides[axis] != run))
      break;
    run *= copy.sizes[axis];
    copy.outer_rank = axis;
  }
  copy.run_bytes = run * element_bytes;
  const char *first = from->data + from->offset * element_bytes;
  char *first_target = to->data + to->offset * element_bytes;
  if (copy.outer_rank)
    copy_from(&copy, 0, first, first_target);
  else
    memmove(first_target, first, copy.run_bytes);
}

// Conversions of 16-bit floats. Both ABIs pass one in the low bits of a float
// register, so `float` can carry it, whatever types the C compiler has.

static uint32_t bits_of(float value) {
  uint32_t bits;
  memcpy(&bits, &value, sizeof bits);
  return bits;
}

static float from_bits(uint32_t bits) {
  float value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

// Rounds to the nearest, ties to even, in a 16-bit format.
static float narrow(double value, int fraction_bits) {
  uint64_t bits;
  memcpy(&bits, &value, sizeof bits);
  uint32_t sign = bits >> 63 << 15;
  uint32_t infinity = 0x7fff >> fraction_bits << fraction_bits;
  if (value != value)
    return from_bits(sign | infinity | 1 << (fraction_bits - 1));
  int bias = infinity >> (fraction_bits + 1);
  int exponent = (int)(bits >> 52 & 0x7ff) - 1023 + bias;
  uint64_t fraction = (bits & ((UINT64_C(1) << 52) - 1)) | UINT64_C(1) << 52;
  int dropped = 52 - fraction_bits + (exponent < 1 ? 1 - exponent : 0);
  if (dropped > 54)
    return from_bits(sign);
  uint64_t below_half = (UINT64_C(1) << (dropped - 1)) - 1;
  fraction = (fraction + below_half + (fraction >> dropped & 1)) >> dropped;
  // The leading one adds to the exponent, and so does a carry from rounding.
  uint64_t result =
      ((uint64_t)(exponent < 1 ? 0 : exponent - 1) << fraction_bits) + fraction;
  return from_bits(sign | (result < infinity ? result : infinity));
}

FLOWIR_API float __truncsfhf2(float value) { return narrow(value, 10); }
FLOWIR_API float __truncdfhf2(double value) { return narrow(value, 10); }
FLOWIR_API float __truncsfbf2(float value) { return narrow(value, 7); }
FLOWIR_API float __truncdfbf2(double value) { return narrow(value, 7); }

FLOWIR_API float __extendhfsf2(float carrier) {
  uint32_t half = bits_of(carrier);
  uint32_t sign = (half & 0x8000) << 16, magnitude = half & 0x7fff;
  if (magnitude >= 0x7c00)
    return from_bits(sign | 0x7f800000 | magnitude << 13);
  if (magnitude < 0x0400)
    return from_bits(sign | bits_of(magnitude * 0x1p-24f));
  return from_bits(sign | ((magnitude << 13) + ((127 - 15) << 23)));
}

FLOWIR_API double __extendhfdf2(float carrier) {
  return __extendhfsf2(carrier);
}
