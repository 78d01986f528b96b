// Runs the plans of the `blas` back end: each product is split over FlowIR's
// threads, and each piece is one single-threaded call of OpenBLAS.

#include <limits.h>
#include <pthread.h>
#include <semaphore.h>
#include <stddef.h>
#include <stdint.h>

enum { ROW_MAJOR = 101, PLAIN = 111, TRANSPOSED = 112 };
enum { M, N, K, FIRST_BATCH_LOOP, MAX_BATCH_LOOPS = 8 };
enum { MAX_LOOPS = FIRST_BATCH_LOOP + MAX_BATCH_LOOPS };
// Less work than this is not worth waking a thread for.
enum { LEAST_FLOPS_TO_SHARE = 1 << 18, PIECE_MULTIPLE = 16 };

typedef void (*Task)(void *closure, int64_t index, int64_t worker);

// What runtime/blas.py puts before the numbers that backends/blas.py wrote.
typedef struct {
  void (*sgemm)(int, int, int, int, int, int, float, const void *, int,
                const void *, int, float, void *, int);
  void (*dgemm)(int, int, int, int, int, int, double, const void *, int,
                const void *, int, double, void *, int);
  void (*parallelFor)(Task, void *closure, int64_t count, int64_t maxWorkers);
  int64_t (*threadCount)(void);
  int64_t numbers[];
} Plan;

typedef struct {
  char *data;
  int64_t strides[MAX_LOOPS]; // In elements.
} Operand;

typedef struct {
  const Plan *plan;
  int64_t elementBytes, loopCount, sizes[MAX_LOOPS];
  Operand left, right, result, bias;
  int splitLoop;
  int64_t pieces, pieceSize;
} Product;

// Each call of OpenBLAS takes a buffer from a table whose size is fixed when it
// is built, and it may crash when that runs out. So callers take turns.
static sem_t turns;
static int mostCallers;

static void resetTurns(void) { sem_init(&turns, 0, mostCallers); }

// Must come before the first product. Only the first call counts.
__attribute__((visibility("default"))) void flowir_blas_limit(int callers) {
  if (mostCallers)
    return;
  mostCallers = callers;
  resetTurns();
  pthread_atfork(NULL, NULL, resetTurns);
}

static int64_t max(int64_t a, int64_t b) { return a > b ? a : b; }
static int64_t min(int64_t a, int64_t b) { return a < b ? a : b; }
static int64_t divideUp(int64_t a, int64_t b) { return (a + b - 1) / b; }

// A polynomial in the words of the call: the number of terms, and for each its
// factor, its number of words, and their positions.
static int64_t readPolynomial(const int64_t **next, const int64_t *words) {
  int64_t sum = 0;
  for (int64_t terms = *(*next)++; terms > 0; --terms) {
    int64_t term = *(*next)++;
    for (int64_t count = *(*next)++; count > 0; --count)
      term *= words[*(*next)++];
    sum += term;
  }
  return sum;
}

static Product readProduct(const Plan *plan, const int64_t **next,
                           const int64_t *words) {
  Product product = {.plan = plan};
  product.elementBytes = *(*next)++;
  product.loopCount = *(*next)++;
  for (int loop = 0; loop < product.loopCount; ++loop)
    product.sizes[loop] = readPolynomial(next, words);
  Operand *operands[] = {&product.left, &product.right, &product.result,
                         &product.bias};
  for (int i = 0; i < 4; ++i) {
    operands[i]->data = (char *)readPolynomial(next, words);
    for (int loop = 0; loop < product.loopCount; ++loop)
      operands[i]->strides[loop] = readPolynomial(next, words);
  }
  return product;
}

static char *elementAt(const Product *product, const Operand *operand,
                       const int64_t *position) {
  int64_t offset = 0;
  for (int loop = 0; loop < product->loopCount; ++loop)
    offset += position[loop] * operand->strides[loop];
  return operand->data + offset * product->elementBytes;
}

// Sets a piece of the result to the bias, or to zero if there is none.
#define DEFINE_START(name, type)                                               \
  static void name(const Product *product, const int64_t *position,            \
                   const int64_t *sizes) {                                     \
    type *result = (type *)elementAt(product, &product->result, position);     \
    const type zero = 0, *bias = &zero;                                        \
    if (product->bias.data)                                                    \
      bias = (const type *)elementAt(product, &product->bias, position);       \
    const int64_t *strides = product->bias.strides;                            \
    for (int64_t m = 0; m < sizes[M]; ++m)                                     \
      for (int64_t n = 0; n < sizes[N]; ++n)                                   \
        result[m * product->result.strides[M] + n] =                           \
            bias[m * strides[M] + n * strides[N]];                             \
  }
DEFINE_START(startFloats, float)
DEFINE_START(startDoubles, double)

typedef struct {
  int order, leadingDimension;
} Matrix;

// The stride of a loop with one step is arbitrary, but BLAS checks it anyway.
static Matrix matrixOf(const Operand *operand, int rows, int columns,
                       const int64_t *sizes) {
  const int64_t *strides = operand->strides;
  if (strides[columns] == 1 || sizes[columns] == 1)
    return (Matrix){PLAIN, max(strides[rows], sizes[columns])};
  return (Matrix){TRANSPOSED, max(strides[columns], sizes[rows])};
}

static void runPiece(void *closure, int64_t index, int64_t worker) {
  (void)worker;
  const Product *p = closure;
  int64_t position[MAX_LOOPS] = {0};
  int64_t sizes[] = {p->sizes[M], p->sizes[N], p->sizes[K]};
  position[p->splitLoop] = index % p->pieces * p->pieceSize;
  sizes[p->splitLoop] =
      min(p->pieceSize, sizes[p->splitLoop] - position[p->splitLoop]);
  index /= p->pieces;
  for (int64_t loop = p->loopCount - 1; loop >= FIRST_BATCH_LOOP; --loop) {
    position[loop] = index % p->sizes[loop];
    index /= p->sizes[loop];
  }

  int isFloat = p->elementBytes == sizeof(float);
  int hasStart = p->bias.data || sizes[K] == 0;
  if (hasStart)
    (isFloat ? startFloats : startDoubles)(p, position, sizes);
  if (sizes[K] == 0)
    return;
  Matrix a = matrixOf(&p->left, M, K, sizes);
  Matrix b = matrixOf(&p->right, K, N, sizes);
  int resultStride = max(p->result.strides[M], sizes[N]);
  char *left = elementAt(p, &p->left, position);
  char *right = elementAt(p, &p->right, position);
  char *result = elementAt(p, &p->result, position);
  while (sem_wait(&turns)) // A signal came.
    ;
  if (isFloat)
    p->plan->sgemm(ROW_MAJOR, a.order, b.order, sizes[M], sizes[N], sizes[K], 1,
                   left, a.leadingDimension, right, b.leadingDimension,
                   hasStart, result, resultStride);
  else
    p->plan->dgemm(ROW_MAJOR, a.order, b.order, sizes[M], sizes[N], sizes[K], 1,
                   left, a.leadingDimension, right, b.leadingDimension,
                   hasStart, result, resultStride);
  sem_post(&turns);
}

static const char *runProduct(Product *p) {
  int64_t batches = 1;
  for (int loop = FIRST_BATCH_LOOP; loop < p->loopCount; ++loop)
    batches *= p->sizes[loop];
  if (batches == 0 || p->sizes[M] == 0 || p->sizes[N] == 0)
    return NULL;
  for (int loop = M; loop <= K; ++loop)
    if (max(max(p->sizes[loop], p->result.strides[loop]),
            max(p->left.strides[loop], p->right.strides[loop])) > INT_MAX)
      return "a matrix is too large for the 32-bit sizes of OpenBLAS";

  double flops = 2.0 * batches * p->sizes[M] * p->sizes[N] * p->sizes[K];
  int64_t threads = flops < LEAST_FLOPS_TO_SHARE ? 1 : p->plan->threadCount();
  threads = min(threads, mostCallers);
  p->splitLoop = p->sizes[M] > p->sizes[N] ? M : N;
  int64_t size = p->sizes[p->splitLoop];
  p->pieceSize = divideUp(size, divideUp(threads, batches));
  p->pieceSize = divideUp(p->pieceSize, PIECE_MULTIPLE) * PIECE_MULTIPLE;
  p->pieces = divideUp(size, p->pieceSize);
  p->plan->parallelFor(runPiece, p, batches * p->pieces, threads);
  return NULL;
}

__attribute__((visibility("default"))) const char *
flowir_blas_run(const Plan *plan, const int64_t *words) {
  const int64_t *next = plan->numbers;
  for (int64_t count = *next++; count > 0; --count) {
    Product product = readProduct(plan, &next, words);
    const char *failure = runProduct(&product);
    if (failure)
      return failure;
  }
  return NULL;
}
