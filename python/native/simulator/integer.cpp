// Integer and predicate instructions. All are computed in 64 bits.

#include "machine.h"

#include <algorithm>

namespace sim {
namespace {

using U = uint64_t;
using S = int64_t;
using Wide = unsigned __int128;

/// Wraps `Op(instruction, a, b, c)`: a and b come extended, c as it is.
template <class Op> Handler lanewise(Op) {
  return [](Warp &warp, const Instruction &i, uint32_t lanes) {
    U *d = warp.operand(i, 0);
    const U *a = warp.operand(i, 1), *b = warp.operand(i, 2),
            *c = warp.operand(i, 3);
    const Type type = i.type;
    if (type.count == 2)
      return forLanes(lanes, [&](int l) {
        auto half = [&](int at) {
          return Op()(i, type.extend(a[l] >> at), type.extend(b[l] >> at), 0);
        };
        d[l] = (half(0) & 0xffff) | half(16) << 16;
      });
    forLanesFast(lanes, [&](int l) {
      d[l] = Op()(i, type.extend(a[l]), type.extend(b[l]), c[l]);
    });
  };
}

/// Wraps `Op(instruction, a, b, c, e)` on registers as they are.
template <class Op> Handler raw(Op) {
  return [](Warp &warp, const Instruction &i, uint32_t lanes) {
    U *d = warp.operand(i, 0);
    const U *a = warp.operand(i, 1), *b = warp.operand(i, 2),
            *c = warp.operand(i, 3), *e = warp.operand(i, 4);
    forLanes(lanes, [&](int l) { d[l] = Op()(i, a[l], b[l], c[l], e[l]); });
  };
}

#define LANEWISE(...)                                                          \
  lanewise([]([[maybe_unused]] const Instruction &i, U a,                      \
              [[maybe_unused]] U b,                                            \
              [[maybe_unused]] U c) -> U { return __VA_ARGS__; })
#define RAW(...)                                                               \
  raw([]([[maybe_unused]] const Instruction &i, U a, U b,                      \
         [[maybe_unused]] U c,                                                 \
         [[maybe_unused]] U e) -> U { return __VA_ARGS__; })

bool isSigned(const Instruction &i) { return i.type.kind == Type::Signed; }
bool less(const Instruction &i, U a, U b) {
  return isSigned(i) ? S(a) < S(b) : a < b;
}

U high(const Instruction &i, U a, U b) {
  if (i.type.bits < 64)
    return a * b >> i.type.bits;
  return isSigned(i) ? Wide(__int128(S(a)) * S(b)) >> 64 : Wide(a) * b >> 64;
}

/// Division by zero does not trap on a GPU. Its result is unspecified.
U divide(const Instruction &i, U a, U b) {
  if (b == 0)
    return ~U(0);
  if (!isSigned(i))
    return a / b;
  return S(b) == -1 ? -a : U(S(a) / S(b));
}

U shiftRight(const Instruction &i, U a, uint32_t count) {
  if (isSigned(i))
    return S(a) >> std::min(count, 63u);
  return count < 64 ? a >> count : 0;
}

U ones(U count) { return count >= 64 ? ~U(0) : (U(1) << count) - 1; }

U extractField(const Instruction &i, U a, U start, U length) {
  if (length == 0)
    return 0;
  Type field{i.type.kind, int(std::min<U>(length, 64))};
  return field.extend(shiftRight(i, i.type.extend(a), start));
}

U insertField(U field, U base, U start, U length) {
  if (start >= 64)
    return base;
  U mask = ones(length) << start;
  return (base & ~mask) | (field << start & mask);
}

U permute(U a, U b, U selector) {
  U bytes = b << 32 | uint32_t(a), result = 0;
  for (int at = 0; at < 4; ++at, selector >>= 4) {
    U byte = bytes >> (selector & 7) * 8 & 0xff;
    result |= (selector & 8 ? (byte >> 7) * 0xff : byte) << at * 8;
  }
  return result;
}

enum Funnel { Left = 1, Clamp = 2 };
U funnel(const Instruction &i, U low, U high, uint32_t count) {
  count = i.mode & Clamp ? std::min(count, 32u) : count & 31;
  U both = high << 32 | uint32_t(low);
  return i.mode & Left ? both << count >> 32 : both >> count;
}

U reverse(U a, int bits) {
  U result = 0;
  for (int bit = 0; bit < bits; ++bit)
    result = result << 1 | (a >> bit & 1);
  return result;
}

/// dp4a and dp2a. `mode` is the first byte of b that takes part.
U dot(const Instruction &i, U a, U b, U sum, int terms) {
  Type left{i.type.kind, 32 / terms}, right{i.source.kind, 8};
  for (int at = 0; at < terms; ++at)
    sum +=
        left.extend(a >> at * left.bits) * right.extend(b >> (i.mode + at) * 8);
  return sum;
}

enum Chain { CarryIn = 1, CarryOut = 2, Subtract = 4, Low = 8, High = 16 };
void carryChain(Warp &warp, const Instruction &i, uint32_t lanes) {
  forLanes(lanes, [&](int l) {
    U a = i.type.extend(warp.operand(i, 1)[l]);
    U b = i.type.extend(warp.operand(i, 2)[l]);
    if (i.mode & (Low | High)) {
      a = i.mode & Low ? a * b : high(i, a, b);
      b = warp.operand(i, 3)[l];
    }
    U &carry = warp.row(Carry)[l];
    Wide left = a & i.type.mask();
    Wide right = Wide(b & i.type.mask()) + (i.mode & CarryIn ? carry : 0);
    Wide result = i.mode & Subtract ? left - right : left + right;
    if (i.mode & CarryOut)
      carry = result >> i.type.bits & 1;
    warp.operand(i, 0)[l] = result;
  });
}

Handler comparison(const Opcode &op) {
  const std::string &how = op.parts.at(1);
  if (op.parts.size() != 3 || op.widths[0] != 1)
    return nullptr;
  return how == "eq"                  ? LANEWISE(a == b)
         : how == "ne"                ? LANEWISE(a != b)
         : how == "lt" || how == "lo" ? LANEWISE(less(i, a, b))
         : how == "le" || how == "ls" ? LANEWISE(!less(i, b, a))
         : how == "gt" || how == "hi" ? LANEWISE(less(i, b, a))
         : how == "ge" || how == "hs" ? LANEWISE(!less(i, a, b))
                                      : nullptr;
}

Handler choose(const Opcode &op, Instruction &i) {
  const std::string &name = op.name();
  bool carryIn = name == "addc" || name == "subc" || name == "madc";
  if (carryIn || op.has("cc")) {
    i.mode = (carryIn ? CarryIn : 0) | (op.has("cc") ? CarryOut : 0) |
             (name[0] == 's' ? Subtract : 0) | (op.has("lo") ? Low : 0) |
             (op.has("hi") ? High : 0);
    return carryChain;
  }
  if (name == "setp")
    return comparison(op);
  if (name == "mul")
    return op.has("hi") ? LANEWISE(high(i, a, b)) : LANEWISE(a * b);
  if (name == "mad")
    return op.has("hi") ? LANEWISE(high(i, a, b) + c) : LANEWISE(a * b + c);
  if (name == "shf") {
    i.mode = (op.has("l") ? Left : 0) | (op.has("clamp") ? Clamp : 0);
    return RAW(funnel(i, a, b, c));
  }
  if (name == "dp4a" || name == "dp2a") {
    i.mode = op.has("hi") ? 2 : 0;
    return name == "dp4a" ? RAW(dot(i, a, b, c, 4)) : RAW(dot(i, a, b, c, 2));
  }
  if (name == "max" && op.has("relu"))
    return LANEWISE(std::max<S>({S(a), S(b), 0}));
  if (name == "min" && op.has("relu"))
    return LANEWISE(std::max<S>(std::min(S(a), S(b)), 0));

  // None of the others is known with a modifier.
  if (op.parts.size() != 2)
    return nullptr;
  static const std::map<std::string, Handler> handlers = {
      {"add", LANEWISE(a + b)},
      {"sub", LANEWISE(a - b)},
      {"div", LANEWISE(divide(i, a, b))},
      {"rem", LANEWISE(a - divide(i, a, b) * b)},
      {"neg", LANEWISE(-a)},
      {"abs", LANEWISE(S(a) < 0 ? -a : a)},
      {"min", LANEWISE(less(i, a, b) ? a : b)},
      {"max", LANEWISE(less(i, a, b) ? b : a)},
      {"sad", LANEWISE(c + (less(i, a, b) ? b - a : a - b))},
      {"and", LANEWISE(a & b)},
      {"or", LANEWISE(a | b)},
      {"xor", LANEWISE(a ^ b)},
      {"not", LANEWISE(~a)},
      {"popc", LANEWISE(std::popcount(a))},
      {"clz", LANEWISE(std::countl_zero(a) - (64 - i.type.bits))},
      {"brev", LANEWISE(reverse(a, i.type.bits))},
      {"shl", RAW(uint32_t(b) < 64 ? a << uint32_t(b) : 0)},
      {"shr", RAW(shiftRight(i, i.type.extend(a), b))},
      {"bfe", RAW(extractField(i, a, b & 0xff, c & 0xff))},
      {"bfi", RAW(insertField(a, b, c & 0xff, e & 0xff))},
      {"prmt", RAW(permute(a, b, c))},
  };
  auto found = handlers.find(name);
  return found == handlers.end() ? nullptr : found->second;
}

} // namespace

bool decodeInteger(const Opcode &op, Instruction &i) {
  if (i.type.isFloat() || i.type.kind == Type::None || i.saturate)
    return false;
  return (i.run = choose(op, i));
}

} // namespace sim
