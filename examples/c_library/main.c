// Runs a model with no Python:
//
//   flowir-compile classifier.mlir --emit=library -o libclassifier.so
//   cc main.c -I. -L. -lclassifier -Wl,-rpath,. -o classify
//   ./classify

#include "classifier.h"

#include <stdio.h>
#include <stdlib.h>

#define ROWS 2

int main(void) {
  const float features[ROWS][3] = {{4, 2, 1}, {1, 2, 3}};
  float scores[ROWS][2];

  // One workspace serves any number of calls, as long as they do not overlap.
  size_t bytes = 0;
  flowir_status status = classifier_main_workspace_size(ROWS, &bytes);
  void *workspace = aligned_alloc(64, (bytes + 63) / 64 * 64);
  if (status == FLOWIR_OK)
    status = classifier_main(*features, ROWS, *scores, workspace, bytes);
  free(workspace);
  if (status != FLOWIR_OK) {
    fprintf(stderr, "error %d: %s\n", status, classifier_last_error());
    return 1;
  }
  for (int row = 0; row < ROWS; row++)
    printf("%g %g\n", scores[row][0], scores[row][1]);
  return 0;
}
