// mov, selp and cvt: the instructions that take any type.

#include "machine.h"
#include "numbers.h"

namespace sim {
namespace {

void move(Warp &warp, const Instruction &i, uint32_t lanes) {
  uint64_t *d = warp.operand(i, 0);
  const uint64_t *a = warp.operand(i, 1);
  forLanesFast(lanes, [&](int l) { d[l] = a[l]; });
}

void pack(Warp &warp, const Instruction &i, uint32_t lanes) {
  int count = i.operands.size() - 1;
  Type piece{Type::Bits, i.type.bits / count};
  forLanes(lanes, [&](int l) {
    uint64_t value = 0;
    for (int at = 0; at < count; ++at)
      value |= piece.extend(warp.operand(i, 1 + at)[l]) << at * piece.bits;
    warp.operand(i, 0)[l] = value;
  });
}

void unpack(Warp &warp, const Instruction &i, uint32_t lanes) {
  int count = i.operands.size() - 1;
  forLanes(lanes, [&](int l) {
    uint64_t value = warp.operand(i, count)[l];
    for (int at = 0; at < count; ++at)
      warp.operand(i, at)[l] = value >> at * (i.type.bits / count);
  });
}

void select(Warp &warp, const Instruction &i, uint32_t lanes) {
  uint64_t *d = warp.operand(i, 0);
  const uint64_t *a = warp.operand(i, 1), *b = warp.operand(i, 2),
                 *c = warp.operand(i, 3);
  forLanesFast(lanes, [&](int l) { d[l] = c[l] & 1 ? a[l] : b[l]; });
}

void resize(Warp &warp, const Instruction &i, uint32_t lanes) {
  uint64_t *d = warp.operand(i, 0);
  const uint64_t *a = warp.operand(i, 1);
  const Type to = i.type, from = i.source;
  forLanesFast(lanes, [&](int l) { d[l] = to.extend(from.extend(a[l])); });
}

/// Out of range gives the nearest end, and NaN gives 0.
uint64_t toInteger(Type type, double value) {
  bool isSigned = type.kind == Type::Signed;
  uint64_t largest = type.mask() >> isSigned;
  double limit = std::ldexp(1, type.bits - isSigned);
  if (std::isnan(value))
    return 0;
  if (value >= limit)
    return largest;
  if (value >= 0)
    return uint64_t(value);
  return !isSigned ? 0 : value <= -limit ? ~largest : uint64_t(int64_t(value));
}

uint64_t fromInteger(const Instruction &i, uint64_t bits) {
  bits = i.source.extend(bits);
  bool isSigned = i.source.kind == Type::Signed;
  if (i.type.bits == 16)
    return encode(i.type, isSigned ? double(int64_t(bits)) : double(bits),
                  i.rounding);
  // Volatile keeps the conversion inside the scope of the rounding mode.
  volatile uint64_t value = bits, result;
  RoundingScope rounding(i.rounding);
  if (i.type.bits == 32)
    result = bitsOf(isSigned ? float(int64_t(value)) : float(value));
  else
    result = bitsOf(isSigned ? double(int64_t(value)) : double(value));
  return result;
}

enum Conversion { Integral = 1, Relu = 2 };

uint64_t converted(const Instruction &i, uint64_t bits) {
  if (!i.source.isFloat())
    return fromInteger(i, bits);
  double value = decode(i.source, bits);
  if (i.flush && i.source.bits == 32)
    value = flushed(value);
  if (i.mode & Integral)
    value = roundToIntegral(value, i.rounding);
  if (!i.type.isFloat())
    return toInteger(i.type, value);
  if (i.mode & Relu && value < 0)
    value = 0;
  return encode(i.type, i.saturate ? saturated(value) : value, i.rounding);
}

void convert(Warp &warp, const Instruction &i, uint32_t lanes) {
  forLanes(lanes, [&](int l) {
    uint64_t value = converted(i, warp.operand(i, 1)[l]);
    if (i.type.count == 2)
      value = value << 16 | converted(i, warp.operand(i, 2)[l]);
    warp.operand(i, 0)[l] = value;
  });
}

} // namespace

bool decodeMove(const Opcode &op, Instruction &i) {
  if (op.name() == "mov" && op.widths.size() == 2) {
    i.run = op.widths[0] > 1 ? unpack : op.widths[1] > 1 ? pack : move;
  } else if (op.name() == "selp") {
    i.run = select;
  } else if (op.name() == "cvt" && (i.type.isFloat() || i.source.isFloat())) {
    for (const char *integral : {"rni", "rzi", "rmi", "rpi"})
      i.mode |= op.has(integral) ? Integral : 0;
    i.mode |= op.has("relu") ? Relu : 0;
    i.run = convert;
  } else if (op.name() == "cvt" && !i.saturate) {
    i.run = resize;
  }
  return i.run;
}

} // namespace sim
