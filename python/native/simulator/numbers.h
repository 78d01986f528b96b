// The floating-point formats of PTX, to and from double.

#ifndef FLOWIR_SIMULATOR_NUMBERS_H
#define FLOWIR_SIMULATOR_NUMBERS_H

#include "program.h"

#include <algorithm>
#include <bit>
#include <cfenv>
#include <cmath>

namespace sim {

inline float asFloat(uint64_t bits) {
  return std::bit_cast<float>(uint32_t(bits));
}
inline uint64_t bitsOf(float value) { return std::bit_cast<uint32_t>(value); }
inline uint64_t bitsOf(double value) { return std::bit_cast<uint64_t>(value); }

inline double decode(Type type, uint64_t bits) {
  if (type.bits == 64)
    return std::bit_cast<double>(bits);
  if (type.kind == Type::TF32)
    return asFloat(bits & ~0x1fffull);
  if (type.bits == 32)
    return asFloat(bits);
  if (type.kind == Type::BFloat)
    return asFloat(bits << 16);
  uint64_t sign = (bits & 0x8000) << 16, rest = (bits & 0x7fff) << 13;
  if ((bits & 0x7c00) == 0x7c00)
    return asFloat(sign | rest | 0x7f800000);
  return double(asFloat(sign | rest)) * 0x1p112;
}

inline double roundToIntegral(double value, Rounding rounding) {
  switch (rounding) {
  case Rounding::Zero:
    return std::trunc(value);
  case Rounding::Down:
    return std::floor(value);
  case Rounding::Up:
    return std::ceil(value);
  case Rounding::NearestAway:
    return std::round(value);
  default:
    return std::nearbyint(value);
  }
}

inline uint64_t encode(Type type, double value, Rounding rounding) {
  if (type.bits == 64)
    return bitsOf(value);
  if (std::isnan(value))
    return type.mask() >> 1;
  bool half = type.kind == Type::Float && type.bits == 16;
  bool single = type.kind == Type::Float && type.bits == 32;
  if (single && rounding == Rounding::Nearest)
    return bitsOf(float(value));
  int fraction = single ? 23 : type.kind == Type::BFloat ? 7 : 10;
  int bias = half ? 15 : 127;
  if (std::isfinite(value) && value != 0) {
    int step = std::max(std::ilogb(value), 1 - bias) - fraction;
    value =
        std::ldexp(roundToIntegral(std::ldexp(value, -step), rounding), step);
    double largest = std::ldexp(2 - std::ldexp(1, -fraction), bias);
    bool towardZero = rounding == Rounding::Zero ||
                      rounding == (value > 0 ? Rounding::Down : Rounding::Up);
    if (std::abs(value) > largest)
      value = std::copysign(towardZero ? largest : INFINITY, value);
  }
  if (!half)
    return bitsOf(float(value)) >> (32 - type.bits);
  uint64_t bits = bitsOf(float(value * 0x1p-112));
  uint64_t rest = std::isinf(value) ? 0x7c00 : (bits >> 13) & 0x7fff;
  return ((bits >> 16) & 0x8000) | rest;
}

inline double flushed(double value) {
  return std::abs(value) < 0x1p-126 ? std::copysign(0.0, value) : value;
}
inline double saturated(double value) {
  return value > 0 ? std::min(value, 1.0) : 0.0;
}

/// Makes the host round as an instruction asks, for the life of this object.
class RoundingScope {
public:
  explicit RoundingScope(Rounding rounding)
      : changed(rounding != Rounding::Nearest) {
    if (changed)
      std::fesetround(rounding == Rounding::Zero   ? FE_TOWARDZERO
                      : rounding == Rounding::Down ? FE_DOWNWARD
                                                   : FE_UPWARD);
  }
  ~RoundingScope() {
    if (changed)
      std::fesetround(FE_TONEAREST);
  }

private:
  bool changed;
};

} // namespace sim

#endif
