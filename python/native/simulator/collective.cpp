// Instructions that a whole warp runs as one. The layouts are those of the
// PTX manual's "Matrix Fragments for mma.m16n8k16" and "for mma.m16n8k8".

#include "machine.h"
#include "numbers.h"

#include <cstring>

namespace sim {
namespace {

enum Shuffle { Up, Down, Butterfly, Index };

/// shfl.sync d, a, lane, clamp and segment mask, member mask.
void shuffle(Warp &warp, const Instruction &i, uint32_t lanes) {
  uint64_t values[WarpSize];
  std::memcpy(values, warp.operand(i, 1), sizeof values);
  forLanes(lanes, [&](int l) {
    warp.lane = l;
    int b = warp.operand(i, 2)[l] & 31, c = warp.operand(i, 3)[l];
    int segment = c >> 8 & 31;
    int first = l & segment, last = first | (c & 31 & ~segment);
    int from = i.mode == Up          ? l - b
               : i.mode == Down      ? l + b
               : i.mode == Butterfly ? l ^ b
                                     : first | (b & ~segment);
    if (i.mode == Up ? from < last : from > last)
      from = l;
    uint32_t members = warp.operand(i, 4)[l] & lanes;
    if (!(members >> l & members >> from & 1))
      throw Fault(LaunchFailed, "a shuffle with a lane outside its mask");
    warp.operand(i, 0)[l] = values[from];
  });
}

void requireWholeWarp(uint32_t lanes) {
  if (lanes != AllLanes)
    throw Fault(LaunchFailed, "a matrix instruction in a partial warp");
}

/// Lanes 8m to 8m + 7 give the addresses of the rows of matrix m. A lane gets
/// two neighbours of row lane / 4, or with .trans of that column.
void loadMatrix(Warp &warp, const Instruction &i, uint32_t lanes) {
  requireWholeWarp(lanes);
  int count = i.operands.size() - 1;
  uint16_t rows[WarpSize][8];
  for (int l = 0; l < 8 * count; ++l) {
    warp.lane = l;
    uint64_t address = warp.operand(i, count)[l] + i.offsets[0];
    if (address % 16)
      throw Fault(MisalignedAddress,
                  "misaligned ldmatrix row at " + hex(address));
    std::memcpy(rows[l],
                warp.shared->read(address, 16, SharedMemory::SeveralThreads),
                16);
  }
  for (int m = 0; m < count; ++m)
    for (int l = 0; l < WarpSize; ++l) {
      auto element = [&](int next) -> uint32_t {
        int group = l / 4, at = l % 4 * 2 + next;
        return i.mode ? rows[8 * m + at][group] : rows[8 * m + group][at];
      };
      warp.operand(i, m)[l] = element(0) | element(1) << 16;
    }
}

/// D = A B + C in f32. The operands are 4 of D, 4 of A, 2 of B and 4 of C.
void multiply(Warp &warp, const Instruction &i, uint32_t lanes) {
  requireWholeWarp(lanes);
  int packed = 32 / i.source.bits, depth = 8 * packed;
  float a[16][16], b[16][8], c[16][8];
  for (int l = 0; l < WarpSize; ++l) {
    int group = l / 4, member = l % 4;
    for (int at = 0; at < packed; ++at) {
      auto element = [&](int operand) {
        return decode(i.source, warp.operand(i, operand)[l] >> 16 * at);
      };
      int k = member * packed + at;
      for (int r = 0; r < 4; ++r)
        a[group + r % 2 * 8][k + r / 2 * depth / 2] = element(4 + r);
      for (int r = 0; r < 2; ++r)
        b[k + r * depth / 2][group] = element(8 + r);
    }
    for (int r = 0; r < 4; ++r)
      c[group + r / 2 * 8][member * 2 + r % 2] =
          asFloat(warp.operand(i, 10 + r)[l]);
  }
  for (int m = 0; m < 16; ++m)
    for (int k = 0; k < depth; ++k)
      for (int n = 0; n < 8; ++n)
        c[m][n] += a[m][k] * b[k][n];
  for (int l = 0; l < WarpSize; ++l)
    for (int r = 0; r < 4; ++r)
      warp.operand(i, r)[l] = bitsOf(c[l / 4 + r / 2 * 8][l % 4 * 2 + r % 2]);
}

} // namespace

bool decodeCollective(const Opcode &op, Instruction &i) {
  static const std::map<std::string, Type> products = {
      {"mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32", {Type::Float, 16}},
      {"mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32",
       {Type::BFloat, 16}},
      {"mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32", {Type::TF32, 32}}};
  if (op.name() == "shfl" && op.widths == std::vector<int>(5, 1)) {
    i.mode = op.has("up")     ? Up
             : op.has("down") ? Down
             : op.has("bfly") ? Butterfly
                              : Index;
    i.members = i.operands[4];
    i.run = shuffle;
  } else if (op.name() == "ldmatrix" && op.has("m8n8") &&
             i.space == Space::Shared && i.operands.size() <= 5) {
    i.mode = op.has("trans");
    i.run = loadMatrix;
  } else if (auto found = products.find(op.text); found != products.end()) {
    i.source = found->second;
    i.run = multiply;
  }
  if (i.run)
    i.flow = Instruction::Collective;
  return i.run;
}

} // namespace sim
