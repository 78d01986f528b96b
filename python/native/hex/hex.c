// Weights in MLIR text are hexadecimal strings, which MLIR's parser takes
// seconds to read. This loop is written so that compilers vectorize it.

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

static inline uint8_t digit(uint8_t character, uint8_t *invalid) {
  uint8_t decimal = character - '0', letter = (character | 0x20) - 'a';
  *invalid |= (decimal > 9) & (letter > 5);
  return decimal > 9 ? letter + 10 : decimal;
}

/// Reads `count` bytes from twice as many digits. False if any is not a digit.
#if defined(__x86_64__) && defined(__GLIBC__)
__attribute__((target_clones("avx2", "default")))
#endif
bool flowir_decode_hex(const uint8_t *restrict text, size_t count,
                       uint8_t *restrict bytes) {
  uint8_t invalid = 0;
  for (size_t i = 0; i < count; i++) {
    uint8_t high = digit(text[2 * i], &invalid);
    bytes[i] = high << 4 | digit(text[2 * i + 1], &invalid);
  }
  return !invalid;
}
