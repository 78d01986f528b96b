// Reads the bytes of a left factor, and writes those of its product.

#include "product.h"

#include <stdio.h>
#include <stdlib.h>

int main(void) {
  static int8_t left[LEFT_BYTES];
  static int32_t sums[SUMS];
  size_t bytes = 0;
  if (fread(left, sizeof left, 1, stdin) != 1 ||
      product_main_workspace_size(&bytes) != FLOWIR_OK)
    return 1;
  void *workspace = aligned_alloc(64, bytes / 64 * 64 + 64);
  if (product_main(left, sums, workspace, bytes) != FLOWIR_OK)
    return 1;
  return fwrite(sums, sizeof sums, 1, stdout) != 1;
}
