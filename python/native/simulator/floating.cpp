// Floating-point instructions. The approximate ones of f32 are moved from the
// exact result by up to the error that the PTX manual allows them, so that a
// kernel which needs more than that gives wrong results here too.

#include "machine.h"
#include "numbers.h"

namespace sim {
namespace {

/// The error of an approximate instruction. Its `mode` is one of these.
enum Error { OneUlp, TwoUlps, OfLogarithm, OfSine, OfTanh };

/// The same exact value always gives the same result. Zeros, infinities and
/// powers of two stay: the manual fixes most of them, such as ex2(0).
float perturbed(float exact, int error) {
  int exponent;
  if (!std::isnormal(exact) || std::abs(std::frexp(exact, &exponent)) == 0.5f)
    return exact;
  double ulp = std::ldexp(1.0, exponent - 24), size = std::abs(exact);
  double bounds[] = {ulp, 2 * ulp, 0x1p-22 * std::max(size, 1.0), 0x1p-21,
                     0x1p-11 * size};
  // `exact` is rounded itself, and so is the sum.
  double room = error == OneUlp ? ulp : bounds[error] - ulp;
  uint32_t noise = uint32_t(bitsOf(exact)) * 2654435761u;
  return exact + room * (noise * 0x1p-31 - 1);
}

/// Wraps `Op(a, b, c)`, which must work on float and on double.
template <class Op> Handler lanewise(Op) {
  return [](Warp &warp, const Instruction &i, uint32_t lanes) {
    uint64_t *d = warp.operand(i, 0);
    const uint64_t *a = warp.operand(i, 1), *b = warp.operand(i, 2),
                   *c = warp.operand(i, 3);
    const Type type = i.type;
    RoundingScope rounding(i.rounding);
    if (type.bits == 32 && !i.flush && !i.saturate && !i.approximate)
      return forLanesFast(lanes, [&](int l) {
        d[l] = bitsOf(float(Op()(asFloat(a[l]), asFloat(b[l]), asFloat(c[l]))));
      });
    bool flush = i.flush && (type.bits == 32 || type.kind == Type::BFloat);
    forLanes(lanes, [&](int l) {
      uint64_t packed = 0;
      for (int at = 0; at < type.count * type.bits; at += type.bits) {
        auto read = [&](const uint64_t *operand) {
          double value = decode(type, operand[l] >> at);
          return flush ? flushed(value) : value;
        };
        double value = Op()(read(a), read(b), read(c));
        if (i.approximate && type.bits == 32)
          value = perturbed(value, i.mode);
        value = i.saturate ? saturated(value) : flush ? flushed(value) : value;
        packed |= encode(type, value, Rounding::Nearest) << at;
      }
      d[l] = packed;
    });
  };
}

#define LANEWISE(...)                                                          \
  lanewise([](auto a, [[maybe_unused]] auto b, [[maybe_unused]] auto c) {      \
    return decltype(a)(__VA_ARGS__);                                           \
  })

/// A NaN loses to a number, and -0 is below +0.
template <class T> T minimum(T a, T b) {
  return std::isnan(b) || a < b || (a == b && std::signbit(a)) ? a : b;
}
template <class T> T maximum(T a, T b) {
  return std::isnan(b) || a > b || (a == b && std::signbit(b)) ? a : b;
}

/// The outcomes of a comparison. An opcode is the set that makes it true.
enum Outcome { Less = 1, Equal = 2, Greater = 4, Unordered = 8 };

void compare(Warp &warp, const Instruction &i, uint32_t lanes) {
  // A packed comparison sets one predicate for each half.
  int count = i.type.count;
  const uint64_t *left = warp.operand(i, count),
                 *right = warp.operand(i, count + 1);
  for (int half = 0; half < count; ++half) {
    uint64_t *d = warp.operand(i, half);
    forLanes(lanes, [&](int l) {
      double a = decode(i.type, left[l] >> 16 * half);
      double b = decode(i.type, right[l] >> 16 * half);
      if (i.flush)
        a = flushed(a), b = flushed(b);
      int outcome = a < b ? Less : a == b ? Equal : a > b ? Greater : Unordered;
      d[l] = (i.mode & outcome) != 0;
    });
  }
}

Handler comparison(const Opcode &op, Instruction &i) {
  static const std::map<std::string, int> outcomes = {
      {"eq", Equal},      {"ne", Less | Greater},
      {"lt", Less},       {"le", Less | Equal},
      {"gt", Greater},    {"ge", Greater | Equal},
      {"nan", Unordered}, {"num", Less | Equal | Greater}};
  std::string how = op.parts.at(1);
  if (how.back() == 'u') {
    i.mode = Unordered;
    how.pop_back();
  }
  auto found = outcomes.find(how);
  if (found == outcomes.end() || op.widths.size() != 3 ||
      op.widths[0] != i.type.count)
    return nullptr;
  i.mode |= found->second;
  return compare;
}

Handler choose(const Opcode &op, Instruction &i) {
  const std::string &name = op.name();
  if (name == "setp")
    return comparison(op, i);
  if (op.has("xorsign") || (name != "fma" && op.widths.size() > 3))
    return nullptr;
  if (name == "min" && op.has("NaN"))
    return LANEWISE(std::isunordered(a, b) ? NAN : minimum(a, b));
  if (name == "max" && op.has("NaN"))
    return LANEWISE(std::isunordered(a, b) ? NAN : maximum(a, b));
  if (name == "fma" && op.has("relu"))
    return LANEWISE(std::fma(a, b, c) < 0 ? 0 : std::fma(a, b, c));
  static const std::map<std::string, Error> errors = {
      {"div", TwoUlps}, {"ex2", TwoUlps}, {"lg2", OfLogarithm},
      {"sin", OfSine},  {"cos", OfSine},  {"tanh", OfTanh}};
  i.mode = errors.count(name) ? errors.at(name) : OneUlp;
  static const std::map<std::string, Handler> handlers = {
      {"add", LANEWISE(a + b)},
      {"sub", LANEWISE(a - b)},
      {"mul", LANEWISE(a * b)},
      {"div", LANEWISE(a / b)},
      {"fma", LANEWISE(std::fma(a, b, c))},
      {"neg", LANEWISE(-a)},
      {"abs", LANEWISE(std::abs(a))},
      {"min", LANEWISE(minimum(a, b))},
      {"max", LANEWISE(maximum(a, b))},
      {"copysign", LANEWISE(std::copysign(b, a))},
      {"rcp", LANEWISE(1 / a)},
      {"sqrt", LANEWISE(std::sqrt(a))},
      {"rsqrt", LANEWISE(1 / std::sqrt(double(a)))},
      {"ex2", LANEWISE(std::exp2(a))},
      {"lg2", LANEWISE(std::log2(a))},
      {"sin", LANEWISE(std::sin(a))},
      {"cos", LANEWISE(std::cos(a))},
      {"tanh", LANEWISE(std::tanh(a))},
  };
  auto found = handlers.find(name);
  return found == handlers.end() ? nullptr : found->second;
}

} // namespace

bool decodeFloating(const Opcode &op, Instruction &i) {
  return i.type.isFloat() && (i.run = choose(op, i));
}

} // namespace sim
