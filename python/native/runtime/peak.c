// The most arithmetic that a core can do, for the profile to compare with.

#include "runtime.h"

// Enough independent chains to hide the latency of two or four FMA units.
#define DEFINE_LOOP(name, lanes, chains, target)                               \
  target static int64_t name(int64_t steps) {                                  \
    typedef float Vector __attribute__((vector_size(4 * lanes)));              \
    volatile Vector opaque = {0};                                              \
    Vector factor = opaque, term = opaque, sums[chains];                       \
    _Pragma("GCC unroll 24") for (int chain = 0; chain < chains; chain++)      \
        sums[chain] = opaque;                                                  \
    for (int64_t step = 0; step < steps; step++) {                             \
      _Pragma("GCC unroll 24") for (int chain = 0; chain < chains; chain++)    \
          sums[chain] = term + sums[chain] * factor;                           \
    }                                                                          \
    _Pragma("GCC unroll 24") for (int chain = 0; chain < chains; chain++)      \
        opaque = sums[chain];                                                  \
    return steps * chains * lanes * 2;                                         \
  }

#if defined(__x86_64__)
DEFINE_LOOP(with_avx512, 16, 12, __attribute__((target("avx512f"))))
DEFINE_LOOP(with_avx2, 8, 12, __attribute__((target("avx2,fma"))))
DEFINE_LOOP(with_baseline, 4, 12, )
#else
DEFINE_LOOP(with_baseline, 4, 24, )
#endif

// Returns the number of floating-point operations that it did.
FLOWIR_API int64_t flowir_multiply_add(int64_t steps) {
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx512f"))
    return with_avx512(steps);
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
    return with_avx2(steps);
#endif
  return with_baseline(steps);
}
