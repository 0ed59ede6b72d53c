#include "backends/ipu_sim/model/vector_cost.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <initializer_list>
#include <utility>

#include "backends/ipu_sim/model/tile.h"
#include "core/ir/op.h"
#include "ops/convolution/vocabulary.h"
#include "ops/ordering/vocabulary.h"

namespace benday::ipu_sim {
namespace {

// For a vector, of an op that is no single instruction. Assumed, like the next.
constexpr double kFunctionCycles = 4;

// One worker loads two numbers, combines them and stores the result.
constexpr double kScalarCycles = 4 * kWorkers;

constexpr double kPartialBytes = 4;

bool IsAnyOf(const Node& node, std::initializer_list<op::Key> keys) {
  return std::ranges::find(keys, node.op()) != keys.end();
}

bool IsReduction(const Node& node) { return node.def().reduces; }

double TileBytes(Value value, int64_t tiles) {
  return SpreadOver(tiles, ChipBytes(value.type())).bytes_each;
}

double TileBytes(const Values& values, int64_t tiles) {
  double bytes = 0;
  for (Value value : values) {
    if (value.size() > 1) bytes += TileBytes(value, tiles);
  }
  return bytes;
}

// Among its inputs and outputs: that with most elements, and then most bytes.
Value Largest(const Node& node) {
  Value largest = node.output();
  const auto rank = [](Value v) {
    return std::pair(v.size(), ChipWidth(v.dtype()));
  };
  for (Value input : node.inputs()) {
    if (rank(input) > rank(largest)) largest = input;
  }
  return largest;
}

double CyclesPerVector(const Node& node) {
  if (IsAnyOf(node, {op::kCast, op::kBroadcast})) return 0;
  return IsAnyOf(node, {op::kExp, op::kExpm1, op::kLog, op::kLog1p, op::kSqrt,
                        op::kTanh, op::kSigmoid, op::kErf, op::kSin, op::kCos,
                        op::kAtan2, op::kDiv, op::kRem, op::kPow, op::kRandom})
             ? kFunctionCycles
             : 1;
}

// To combine what the tiles have reduced on their own.
double CombineCycles(const Node& node, int64_t tiles) {
  const Value x = node.input();
  const double results = node.output().size();
  const Spread spread = SpreadOver(tiles, ChipBytes(x.type()));
  if (spread.tiles <= 1 || results == 0) return 0;
  const double elements = TileBytes(x, tiles) / ChipWidth(x.dtype());
  double run = 1;  // Of adjacent elements that have one result.
  for (int axis = x.rank() - 1; axis >= 0 && node.output().dim(axis) == 1;
       --axis) {
    run *= x.dim(axis);
  }
  // With a row or more for each tile, the rows are not cut.
  if (run * results == x.size() && run <= elements) return 0;
  const double partials = std::min(results, std::ceil(elements / run));
  const double gathered = std::max(partials, partials * spread.tiles / results);
  const auto stage = [](double count) {
    return ExchangeCycles(count * kPartialBytes) +
           PassCycles(count * kPartialBytes);
  };
  return std::min(stage(gathered),
                  2 * stage(std::max(partials, std::sqrt(gathered))));
}

// What a tile receives of the operands that broadcast. Every tile has its own
// copy of a scalar.
double BroadcastBytes(const Node& node, int64_t tiles) {
  const Value largest = Largest(node);
  const double elements =
      TileBytes(largest, tiles) / ChipWidth(largest.dtype());
  double bytes = 0;
  for (Value input : node.inputs()) {
    if (input.size() <= 1 || input.size() == largest.size()) continue;
    const double needed =
        input.dim(-1) == 1 ? std::ceil(elements / largest.dim(-1)) : elements;
    bytes += std::min<double>(needed, input.size()) * ChipWidth(input.dtype());
  }
  return bytes;
}

double KernelCycles(const Node& whole, absl::Span<const Node* const> parts,
                    int64_t tiles) {
  const Value largest = Largest(whole);
  if (largest.size() <= 1) return kScalarCycles * parts.size();
  const int64_t width = ChipWidth(largest.dtype());
  double arithmetic = 0;
  double combining = 0;
  int passes = 1;
  for (const Node* part : parts) {
    arithmetic += CyclesPerVector(*part) *
                  SpreadOver(tiles, Largest(*part).size() * width).bytes_each /
                  kVectorBytes;
    if (!IsReduction(*part)) continue;
    combining += CombineCycles(*part, tiles);
    if (part != &whole) ++passes;
  }
  const double accesses =
      AccessCycles((passes * TileBytes(whole.inputs(), tiles)) +
                   TileBytes(whole.outputs(), tiles));
  // A worker issues an access and an arithmetic instruction together.
  return ExchangeCycles(BroadcastBytes(whole, tiles)) +
         (passes * kLaunchCycles) + std::max(accesses, arithmetic) + combining;
}

}  // namespace

bool IsMovement(const Node& node) {
  return IsAnyOf(node, {op::kTranspose, op::kSlice, op::kUnslice, op::kConcat,
                        op::kGather, op::kShard});
}

bool IsFusible(const Node& node) {
  return node.def().elementwise || IsReduction(node) ||
         IsAnyOf(node, {op::kBroadcast, op::kIota, op::kRandom, op::kZeros});
}

bool IsAbsorbed(const Node& cast) {
  if (!cast.is(op::kCast)) return false;
  const Value from = cast.input();
  const Value to = cast.output();
  if (!IsFloat(from.dtype()) || !IsFloat(to.dtype())) return false;
  const auto absorbs = [&](const Node* node) {
    return node != nullptr && IsFusible(*node) && !node->is(op::kCast) &&
           node->origin() == cast.origin();
  };
  if (ByteWidth(to.dtype()) < ByteWidth(from.dtype())) {
    return from.has_one_use() && absorbs(from.producer());
  }
  return std::ranges::all_of(to.uses(), absorbs, &Use::user);
}

double FusedCycles(const Node& whole, absl::Span<const Node* const> parts,
                   int64_t tiles) {
  double cycles = KernelCycles(whole, parts, tiles);
  // A tile for each result leaves others idle, but has nothing to combine.
  for (const Node* part : parts) {
    const int64_t results = part->output().size();
    if (!IsReduction(*part) || results == 0 || results >= tiles) continue;
    cycles = std::min(cycles, KernelCycles(whole, parts, results));
  }
  return cycles;
}

double PrimitiveCycles(const Node& node, int64_t tiles) {
  if (IsFusible(node)) return FusedCycles(node, {&node}, tiles);
  if (Largest(node).size() <= 1) return kScalarCycles;
  const double result = TileBytes(node.output(), tiles);
  if (IsMovement(node)) return RearrangeCycles(result);

  // These touch only a part of their first operand.
  if (node.is(op::kRestore)) return PassCycles(2 * result);
  const double last =
      TileBytes(node.inputs().Get(node.input_count() - 1), tiles);
  if (node.is(op::kStash)) return PassCycles(2 * last);
  if (node.is(op::kUpdateSlice)) return RearrangeCycles(last);
  if (node.is(op::kScatter)) return RearrangeCycles(last) + AccessCycles(last);

  const double operands = TileBytes(node.inputs(), tiles);
  double visits = operands;
  if (node.is(op::kWindowArgMax)) {
    visits = result * ElementCount(node.attrs().GetInts("kernel"));
  } else if (node.is(op::kTopIndices)) {
    visits *= 1 + std::log2(1 + node.attrs().GetInt("count"));
  }
  return ExchangeCycles(operands) + PassCycles(visits + result);
}

}  // namespace benday::ipu_sim
