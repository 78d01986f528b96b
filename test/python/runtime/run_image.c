// Maps standard input at the address argv[1], calls model.mlir's entry at
// argv[2], and writes the result to standard output.

#include "runtime.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

#define IMAGE_BYTES (1 << 20)
#define ONE_HALF 0x3f000000

int main(int argc, char **argv) {
  void *image =
      mmap((void *)atoll(argv[1]), IMAGE_BYTES, PROT_READ | PROT_WRITE,
           MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
  if (!fread(image, 1, IMAGE_BYTES, stdin) ||
      flowir_seal_code(image, IMAGE_BYTES))
    return 1;
  static _Alignas(64) char workspace[1 << 20];
  int64_t ids[3] = {2, 0, 1};
  float result[3][4];
  int64_t words[] = {
      (int64_t)ids,    3, ONE_HALF, (int64_t)result, 3, 4, (int64_t)workspace,
      sizeof workspace};
  FlowirOptions options = {.threads = 2};
  if (flowir_invoke(&options, (FlowirEntry)atoll(argv[2]), words, NULL))
    return 2;
  return !fwrite(result, sizeof result, 1, stdout);
}
