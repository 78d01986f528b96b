// PTX in the form that the simulator runs.

#ifndef FLOWIR_SIMULATOR_PROGRAM_H
#define FLOWIR_SIMULATOR_PROGRAM_H

#include <cstdint>
#include <map>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace sim {

/// The values of CUresult that the stand-in driver returns.
enum Status {
  Success = 0,
  InvalidValue = 1,
  OutOfMemory = 2,
  NotInitialized = 3,
  NoDevice = 100,
  InvalidContext = 201,
  NoBinaryForGpu = 209,
  InvalidPtx = 218,
  UnsupportedPtxVersion = 222,
  InvalidHandle = 400,
  NotFound = 500,
  IllegalAddress = 700,
  MisalignedAddress = 716,
  LaunchFailed = 719,
  CaptureUnsupported = 900,
  CaptureInvalidated = 901,
  Unknown = 999,
};

struct Fault : std::runtime_error {
  Fault(Status status, const std::string &message)
      : std::runtime_error(message), status(status) {}
  Status status;
};

struct Type {
  enum Kind { None, Pred, Bits, Unsigned, Signed, Float, BFloat, TF32 };
  Kind kind = None;
  int bits = 0;
  /// 2 for f16x2 and its like.
  int count = 1;

  bool isFloat() const { return kind >= Float; }
  uint64_t mask() const { return bits >= 64 ? ~0ull : (1ull << bits) - 1; }
  /// A register keeps whatever its last writer left above the type's width,
  /// so every reader extends it first.
  uint64_t extend(uint64_t value) const {
    uint64_t sign = kind == Signed ? 1ull << (bits - 1) : 0;
    return ((value & mask()) ^ sign) - sign;
  }
};

enum class Space { Generic, Global, Shared, Local, Param };
enum class Rounding { Nearest, Zero, Down, Up, NearestAway };

struct Warp;
struct Instruction;
using Handler = void (*)(Warp &, const Instruction &, uint32_t lanes);

struct Instruction {
  enum Flow { Plain, Collective, Barrier, Branch, Table, Return, Exit };
  Handler run = nullptr;
  Flow flow = Plain;
  /// Register numbers in the order written, with vectors flattened. Literals
  /// and the addresses of variables are registers that nothing writes.
  std::vector<int> operands;
  int guard = -1;
  bool negated = false;
  /// The register with a collective's mask of lanes. Without one, all take
  /// part.
  int members = -1;
  /// The first and the last type of the opcode.
  Type type, source;
  Space space = Space::Generic;
  Rounding rounding = Rounding::Nearest;
  bool flush = false, saturate = false, approximate = false;
  /// A choice that only this instruction's handler understands.
  int mode = 0;
  int64_t offsets[2] = {0, 0};
  std::vector<int> targets;
  int line = 0;
};

/// What the decoders see of an instruction's text.
struct Opcode {
  std::string text;
  std::vector<std::string> parts;
  /// How many registers each written operand holds.
  std::vector<int> widths;

  const std::string &name() const { return parts[0]; }
  bool has(std::string_view part) const {
    for (size_t i = 1; i < parts.size(); ++i)
      if (parts[i] == part)
        return true;
    return false;
  }
};

/// The special registers come first in every register file.
enum Special {
  Tid = 0,
  Ntid = 3,
  Ctaid = 6,
  Nctaid = 9,
  LaneId = 12,
  Carry,
  Sink,
  FirstRegister
};

struct Kernel {
  struct Parameter {
    size_t offset, bytes;
  };
  std::string name;
  std::vector<Instruction> code;
  int registers = FirstRegister;
  std::map<uint64_t, int> literals;
  std::vector<Parameter> parameters;
  size_t parameterBytes = 0, localBytes = 0, staticSharedBytes = 0;
  size_t dynamicSharedLimit = 48 << 10;
  unsigned maxThreads = 1024;
  /// The narrowest store that may reach shared memory: races are tracked in
  /// cells of this many bytes.
  unsigned cellBytes = 16;
  /// The same for global memory.
  unsigned globalCellBytes = 16;
  /// The register files of a block's warps, kept from launch to launch.
  std::vector<uint64_t> file;
};

struct Module {
  int version = 0, target = 0;
  std::map<std::string, Kernel> kernels;
  /// Device addresses of the variables in global and constant memory.
  std::map<std::string, uint64_t> variables;
};

void parseModule(const char *text, Module &module);

/// Each returns false for an opcode that is not of its family.
bool decodeInteger(const Opcode &, Instruction &);
bool decodeFloating(const Opcode &, Instruction &);
bool decodeMove(const Opcode &, Instruction &);
bool decodeAccess(const Opcode &, Instruction &);
bool decodeCollective(const Opcode &, Instruction &);

} // namespace sim

#endif
