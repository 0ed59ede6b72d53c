#include "backends/ipu_sim/rounding.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>
#include <string>
#include <vector>

#include "backends/host/random.h"
#include "core/base/finite.h"
#include "ops/type_rules.h"

namespace benday::ipu_sim {
namespace {

constexpr int64_t kBlock = 512;
constexpr float kLargestHalf = 65504;

// The distance between the halves on either side of a finite x.
float Spacing(float x) {
  const float power =
      std::bit_cast<float>(std::bit_cast<uint32_t>(x) & 0x7F800000);
  return std::max(power * 0x1p-10F, 0x1p-24F);
}

// Gives a half, or a number that the conversion will round to the nearest.
float Round(float x, const float* draw, bool nan_on_overflow) {
  if (!std::isfinite(x)) return x;
  if (draw != nullptr) {
    const float spacing = Spacing(x);
    const float steps = std::abs(x) / spacing;
    const float below = std::floor(steps);
    x = std::copysign((below + (*draw < steps - below ? 1.F : 0.F)) * spacing,
                      x);
  }
  constexpr float kRoundsToInfinity = 65520;
  if (std::abs(x) < kRoundsToInfinity) return x;
  return nan_on_overflow ? std::numeric_limits<float>::quiet_NaN()
                         : std::copysign(kLargestHalf, x);
}

Kernel PrepareRound(const Node& node) {
  return {[size = node.output().size(), stream = node.attrs().GetInt("stream"),
           nan_on_overflow = node.attrs().GetBool("nan_on_overflow")](
              const KernelArgs& args) {
    const bool stochastic = args.inputs.size() > 1;
    const host::RandomStream random(stochastic ? *args.in<int64_t>(1) : 0,
                                    stream);
    std::array<float, kBlock> block = {};
    for (int64_t first = 0; first < size; first += kBlock) {
      const int64_t count = std::min(kBlock, size - first);
      if (stochastic) random.Fill(first, count, block.data());
      for (int64_t i = 0; i < count; ++i) {
        block[i] = Round(args.in<float>()[first + i],
                         stochastic ? &block[i] : nullptr, nan_on_overflow);
      }
      CastElements(DType::kF32, block.data(), DType::kF16,
                   args.out<uint16_t>() + first, count);
    }
    return absl::OkStatus();
  }};
}

Kernel PrepareTrap(const Node& node) {
  Types types;
  for (Value input : node.inputs()) types.push_back(input.type());
  return {[types,
           what = node.attrs().GetString("what")](const KernelArgs& args) {
    if (AllFinite(types[0], args.inputs[0])) return absl::OkStatus();
    for (size_t i = 1; i < types.size(); ++i) {
      if (!AllFinite(types[i], args.inputs[i])) return absl::OkStatus();
    }
    return Invalid("floating-point exception: ", what,
                   " overflowed, divided by zero or had an invalid operand");
  }};
}

absl::StatusOr<Types> InferRound(const Node& node) {
  const Value x = node.input();
  ABSL_RETURN_IF_ERROR(ExpectType(x, {DType::kF32, x.shape()}, "its operand"));
  if (const Value key = node.input(1)) {
    ABSL_RETURN_IF_ERROR(ExpectType(key, {DType::kI64, {}}, "the key"));
  }
  return Types{{DType::kF16, x.shape()}};
}

}  // namespace

void AddRoundingOps(Registry& registry) {
  registry.AddOp({.key = std::string(kRound),
                  .inputs = {1, 2},
                  .attributes = "stream:int nan_on_overflow:int?",
                  .infer = InferRound});
  registry.AddOp({.key = std::string(kTrap),
                  .inputs = {1, kVariadic},
                  .attributes = "what:string",
                  .infer = [](const Node& node) -> absl::StatusOr<Types> {
                    return Types{node.input().type()};
                  },
                  .view = ViewsWholeInput,
                  .can_fail = true});
  for (const auto& [key, prepare] :
       {std::pair{kRound, PrepareRound}, std::pair{kTrap, PrepareTrap}}) {
    registry.AddKernel({kHostBackend, std::string(key),
                        [prepare](const Node& node, const KernelContext&) {
                          return prepare(node);
                        }});
  }
}

}  // namespace benday::ipu_sim
