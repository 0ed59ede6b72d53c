#include "models/bert/weights.h"

#include <cmath>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace benday::bert {
namespace {

// SplitMix64. The standard fixes no distribution, so none of its own is used.
uint64_t Next(uint64_t& state) {
  uint64_t bits = state += 0x9e3779b97f4a7c15;
  bits = (bits ^ (bits >> 30U)) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ (bits >> 27U)) * 0x94d049bb133111eb;
  return bits ^ (bits >> 31U);
}

// A uniform point in (-2, 2), accepted in proportion to its density.
float Draw(uint64_t& state) {
  while (true) {
    const uint64_t bits = Next(state);
    const float x = ((static_cast<float>(bits >> 41U) + 0.5F) * 0x1p-21F) - 2;
    const float height = static_cast<float>(bits & 0xffffffU) * 0x1p-24F;
    if (height < std::exp(-0.5F * x * x)) return x;
  }
}

}  // namespace

WeightSource ZeroWeights() {
  return [](const std::string& /*name*/,
            const TensorType& type) -> absl::StatusOr<std::optional<Tensor>> {
    return Tensor::Zeros(type);
  };
}

absl::StatusOr<Tensor> TruncatedNormal(const TensorType& type, double deviation,
                                       int64_t seed, std::string_view name) {
  ABSL_ASSIGN_OR_RETURN(Tensor values,
                        Tensor::Zeros({DType::kF32, type.shape}));
  auto state = static_cast<uint64_t>(seed);
  state = Next(state);
  for (const unsigned char letter : name) state = Next(state) ^ letter;
  for (float& value : values.mutable_values<float>()) {
    value = static_cast<float>(deviation * Draw(state));
  }
  return values.Cast(type.dtype);
}

}  // namespace benday::bert
