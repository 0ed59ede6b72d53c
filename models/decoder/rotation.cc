#include "models/decoder/rotation.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <numbers>
#include <string>

namespace benday::decoder {
namespace {

using hub::Find;
using hub::Json;
using hub::Read;

constexpr double kTurn = 2 * std::numbers::pi;
constexpr char kTrainedLength[] = "original_max_position_embeddings";

// Without a fallback, the entry must be there.
absl::StatusOr<double> Positive(const Json& rope, const char* key,
                                double fallback = 0) {
  ABSL_RETURN_IF_ERROR(Read(rope, key, fallback));
  if (fallback > 0 && std::isfinite(fallback)) return fallback;
  return Invalid("its rotary embedding needs a positive ", key);
}

// Slows each frequency by `factor`, but for the share of it that is `kept`.
void Stretch(Rotation& rotation, double factor,
             const std::function<double(size_t)>& kept) {
  for (size_t i = 0; i < rotation.frequencies.size(); ++i) {
    const double share = std::clamp(kept(i), 0.0, 1.0);
    rotation.frequencies[i] *= share + (1 - share) / factor;
  }
}

absl::Status StretchAsLlama3(const Json& rope, double length,
                             Rotation& rotation) {
  ABSL_ASSIGN_OR_RETURN(const double factor, Positive(rope, "factor"));
  ABSL_ASSIGN_OR_RETURN(const double fewest, Positive(rope, "low_freq_factor"));
  ABSL_ASSIGN_OR_RETURN(const double most, Positive(rope, "high_freq_factor"));
  if (most < fewest)
    return Invalid("its high_freq_factor is below its low_freq_factor");
  Stretch(rotation, factor, [&](size_t i) {
    const double turns = rotation.frequencies[i] * length / kTurn;
    return turns >= most ? 1 : (turns - fewest) / (most - fewest);
  });
  return absl::OkStatus();
}

absl::Status StretchAsYarn(const Json& rope, double theta, double length,
                           double positions, Rotation& rotation) {
  ABSL_ASSIGN_OR_RETURN(const double factor,
                        Positive(rope, "factor", positions / length));
  ABSL_ASSIGN_OR_RETURN(const double most, Positive(rope, "beta_fast", 32));
  ABSL_ASSIGN_OR_RETURN(const double fewest, Positive(rope, "beta_slow", 1));
  bool truncates = true;
  double above = 0;
  double below = 0;
  ABSL_RETURN_IF_ERROR(Read(rope, "truncate", truncates));
  ABSL_RETURN_IF_ERROR(Read(rope, "mscale", above));
  ABSL_RETURN_IF_ERROR(Read(rope, "mscale_all_dim", below));
  const auto gain = [&](double weight) {
    return 1 + 0.1 * weight * std::log(std::max(factor, 1.0));
  };
  ABSL_ASSIGN_OR_RETURN(
      rotation.gain,
      Positive(rope, "attention_factor",
               above != 0 && below != 0 ? gain(above) / gain(below) : gain(1)));

  const auto pairs = static_cast<double>(rotation.frequencies.size());
  const auto pair_with = [&](double turns) {
    return pairs * std::log(length / (turns * kTurn)) / std::log(theta);
  };
  const double first =
      std::max(truncates ? std::floor(pair_with(most)) : pair_with(most), 0.0);
  const double last =
      std::min(truncates ? std::ceil(pair_with(fewest)) : pair_with(fewest),
               2 * pairs - 1);
  const double span = last == first ? 0.001 : last - first;
  Stretch(rotation, factor, [&](size_t i) {
    return 1 - (static_cast<double>(i) - first) / span;
  });
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Rotation> ReadRotation(const Json& config, int64_t head_size,
                                      int64_t positions) {
  Json rope = Json::object();
  for (const char* key : {"rope_parameters", "rope_scaling"}) {
    const Json* given = Find(config, key);
    if (given != nullptr && !given->is_object())
      return Invalid(key, " must be an object");
    if (given != nullptr && !given->empty()) rope = *given;
  }
  for (const auto& [key, entry] : rope.items()) {
    if (entry.is_object())
      return Unsupported("it has a rotary embedding of its own for '", key,
                         "'");
  }
  for (const char* key : {"rope_theta", "partial_rotary_factor"}) {
    if (!Find(rope, key) && Find(config, key)) rope[key] = config[key];
  }
  if (Find(config, kTrainedLength))
    rope[kTrainedLength] = config[kTrainedLength];
  ABSL_ASSIGN_OR_RETURN(const double share,
                        Positive(rope, "partial_rotary_factor", 1));
  if (share != 1)
    return Unsupported("its partial_rotary_factor is ", share,
                       ", and only 1 is supported");
  ABSL_ASSIGN_OR_RETURN(const double theta,
                        Positive(rope, "rope_theta", 10'000));
  ABSL_ASSIGN_OR_RETURN(
      const double length,
      Positive(rope, kTrainedLength, static_cast<double>(positions)));
  std::string kind = "default";
  ABSL_RETURN_IF_ERROR(Read(rope, "type", kind));
  ABSL_RETURN_IF_ERROR(Read(rope, "rope_type", kind));

  Rotation rotation;
  for (int64_t i = 0; i < head_size; i += 2) {
    rotation.frequencies.push_back(std::pow(
        theta, -static_cast<double>(i) / static_cast<double>(head_size)));
  }
  if (kind == "linear") {
    ABSL_ASSIGN_OR_RETURN(const double factor, Positive(rope, "factor"));
    Stretch(rotation, factor, [](size_t) { return 0; });
  } else if (kind == "llama3") {
    ABSL_RETURN_IF_ERROR(StretchAsLlama3(rope, length, rotation));
  } else if (kind == "yarn") {
    ABSL_RETURN_IF_ERROR(StretchAsYarn(
        rope, theta, length, static_cast<double>(positions), rotation));
  } else if (kind != "default") {
    return Unsupported(
        "its rope_type is '", kind,
        "', and only default, linear, llama3 and yarn are supported");
  }
  return rotation;
}

}  // namespace benday::decoder
