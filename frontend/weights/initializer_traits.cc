#include "frontend/weights/initializer_traits.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <numbers>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "frontend/model_queries.h"

namespace benday {
namespace {

// Wide enough for tables that are stored in bfloat16.
constexpr double kTableTolerance = 1e-2;

std::string_view WithoutNumber(std::string_view name) {
  return name.substr(0, name.find_last_not_of("_0123456789") + 1);
}

bool EndsWithAny(std::string_view name, Words endings) {
  return std::ranges::any_of(
      endings, [&](std::string_view ending) { return name.ends_with(ending); });
}

// PyTorch's newer exporter names what it folds after the last op involved.
bool IsNameOfOp(std::string_view stem) {
  return IsOneOf(stem, {"_to_copy",
                        "_unsafe_view",
                        "_v",
                        "add",
                        "arange",
                        "cat",
                        "clone",
                        "convert_element_type_default",
                        "cos",
                        "div",
                        "embedding",
                        "expand",
                        "eye",
                        "full",
                        "full_like",
                        "masked_fill",
                        "mul",
                        "new_ones",
                        "new_zeros",
                        "ones",
                        "ones_like",
                        "permute",
                        "pow",
                        "repeat",
                        "scalar_tensor_default",
                        "select",
                        "sin",
                        "slice",
                        "slice_scatter",
                        "stack",
                        "sub",
                        "t",
                        "transpose",
                        "tril",
                        "triu",
                        "type_as",
                        "unsqueeze",
                        "val",
                        "view",
                        "where",
                        "zeros",
                        "zeros_like"});
}

bool AllOf(const Tensor& tensor, absl::FunctionRef<bool(double)> holds) {
  const int64_t size = tensor.size();
  for (int64_t i = 0; i < size; ++i) {
    if (!holds(tensor.DoubleAt(i))) return false;
  }
  return true;
}

// The first column has frequency 1 in every common layout.
bool IsSinusoid(const Tensor& tensor) {
  const int64_t width = tensor.shape().back();
  const int64_t rows = std::min<int64_t>(tensor.size() / width, 6);
  bool sine = rows >= 3;
  bool cosine = sine;
  for (int64_t row = 0; row < rows; ++row) {
    const double value = tensor.DoubleAt(row * width);
    sine &= std::abs(value - std::sin(row)) < kTableTolerance;
    cosine &= std::abs(value - std::cos(row)) < kTableTolerance;
  }
  return sine || cosine;
}

// 1, r, r * r and so on, falling.
bool IsFrequencies(const Tensor& tensor) {
  if (tensor.size() < 4 || tensor.DoubleAt(0) != 1) return false;
  const double ratio = tensor.DoubleAt(1);
  if (ratio <= 0 || ratio >= 1 - kTableTolerance) return false;
  double previous = 1 / ratio;
  return AllOf(tensor, [&](double value) {
    const bool follows =
        std::abs(value / previous / ratio - 1) < kTableTolerance;
    previous = value;
    return follows;
  });
}

// The slopes of ALiBi's heads. The first 2^k fall geometrically to 1/256.
bool IsAlibiSlopes(const Tensor& tensor) {
  const auto count =
      static_cast<int64_t>(std::bit_floor<uint64_t>(tensor.size()));
  for (int64_t i = 0; i < count; ++i) {
    const double slope =
        std::exp2(-8 * static_cast<double>(i + 1) / static_cast<double>(count));
    if (std::abs((tensor.DoubleAt(i) / slope) - 1) > kTableTolerance)
      return false;
  }
  return count > 1;
}

// Whether it has at most three digits, up to a relative error.
bool IsRound(double value, double tolerance) {
  if (value == 0 || !std::isfinite(value)) return true;
  const double unit = std::pow(10, std::floor(std::log10(std::abs(value))) - 2);
  return std::abs(std::round(value / unit) * unit / value - 1) < tolerance;
}

// Round, or the like of 1/255, 1/sqrt(64), 2 pi, 2^-12 or GELU's coefficients.
bool IsWritten(const Tensor& scalar) {
  const double tolerance = ByteWidth(scalar.dtype()) < 4 ? 1e-2 : 3e-7;
  const double value = std::abs(scalar.DoubleAt(0));
  const double square = value * value;
  const double pi = std::numbers::pi;
  const auto is_round = [&](double x) { return IsRound(x, tolerance); };
  return value > 1e4 || value < 1e-4 || value == std::round(value) ||
         std::ranges::any_of(
             std::array{value, 1 / value, square, 1 / square,
                        1 / (square * square), value / pi, value * pi,
                        square * pi, square / pi, std::exp(value),
                        std::exp(1 / value), std::log(value), std::log2(value),
                        value / 0.044715, value / 1.702},
             is_round);
}

}  // namespace

bool IsMadeUp(std::string_view name) {
  const NameKind kind = ClassifyName(name);
  return kind == NameKind::kFolded || kind == NameKind::kGenerated ||
         kind == NameKind::kConstant;
}

NameKind ClassifyName(std::string_view name) {
  const std::string lower = absl::AsciiStrToLower(name);
  const std::string_view stem = WithoutNumber(lower);
  const std::string_view last = stem.substr(stem.find_last_of("./") + 1);
  if (stem.empty() || stem.starts_with("onnx::")) return NameKind::kFolded;
  if (EndsWithAny(
          last, {"mask", "inv_freq", "freqs", "freqs_cis", "_cached", "_cache",
                 "running_mean", "running_var", "moving_mean",
                 "moving_variance", "masked_bias", "final_logits_bias",
                 "coords_table", "_buffer", "forward_basis", "inverse_basis",
                 "mel_basis", "mel_filters", "filterbank"}) ||
      IsOneOf(last, {"mean", "std", "pixel_mean", "pixel_std", "anchors"})) {
    return NameKind::kBuffer;
  }
  if (EndsWithAny(last, {"weight", "bias", "gamma", "beta", "kernel"})) {
    return NameKind::kParameter;
  }
  if (absl::StrContains(last, "const")) return NameKind::kConstant;
  return IsNameOfOp(stem) ? NameKind::kGenerated : NameKind::kOther;
}

bool IsUniform(const Tensor& tensor) {
  // Equal bits settle it far sooner, for a model that is all zeros.
  const auto* bytes = static_cast<const char*>(tensor.data());
  const int64_t width = ByteWidth(tensor.dtype());
  if (tensor.size() < 2 ||
      std::memcmp(bytes, bytes + width, tensor.bytes() - width) == 0) {
    return true;
  }
  return AllOf(tensor,
               [&](double value) { return value == tensor.DoubleAt(0); });
}

bool IsRegular(const Tensor& tensor) {
  return IsUniform(tensor) || AllOf(tensor, [](double value) {
           return 2 * value == std::round(2 * value);
         });
}

bool IsMask(const Tensor& tensor) {
  constexpr double kHidden = -9000;
  if (IsUniform(tensor)) return tensor.DoubleAt(0) < kHidden;
  return AllOf(tensor, [](double value) { return value == 0 || value == 1; }) ||
         AllOf(tensor,
               [](double value) { return value == 0 || value < kHidden; });
}

bool IsPositionTable(const Tensor& tensor) {
  return (tensor.shape().size() > 1 && IsSinusoid(tensor)) ||
         IsFrequencies(tensor) || IsAlibiSlopes(tensor);
}

bool IsLearnedScalar(std::string_view name, const Tensor& tensor,
                     bool of_module) {
  const NameKind kind = ClassifyName(name);
  if (kind != NameKind::kParameter && kind != NameKind::kOther) return false;
  const std::string lower = absl::AsciiStrToLower(name);
  const std::string_view stem = WithoutNumber(lower);
  const std::string_view last = stem.substr(stem.find_last_of('.') + 1);
  // Converters name constants after the op that reads them.
  if (lower.find_first_of("/:") != std::string::npos ||
      absl::StrContains(lower, "ortshared") || absl::StrContains(last, "tmp") ||
      absl::StrContains(last, "eps")) {
    return kind == NameKind::kParameter && !IsWritten(tensor);
  }
  if (EndsWithAny(last, {"logit_scale", "logit_bias", "log_temperature"})) {
    return true;
  }
  // Before training, only a module's name for it, or a start at 0 or 1, tells.
  const double value = tensor.DoubleAt(0);
  if (of_module && std::abs(value) < 1e3 && IsRound(value, 3e-7)) return true;
  const bool names_parameter =
      kind == NameKind::kParameter || IsOneOf(last, {"alpha", "gate"});
  if (names_parameter &&
      (last != stem || value == 0 ||
       (value == 1 && last.find('_') == std::string::npos))) {
    return true;
  }
  return !IsWritten(tensor);
}

}  // namespace benday
