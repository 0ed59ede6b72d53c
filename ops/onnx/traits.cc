#include "ops/onnx/traits.h"

#include <algorithm>
#include <initializer_list>
#include <map>
#include <optional>
#include <string_view>
#include <vector>

namespace benday::onnx_ops {
namespace {

bool IsOneOf(std::string_view type,
             std::initializer_list<std::string_view> types) {
  return std::ranges::count(types, type) > 0;
}

std::optional<std::vector<InputRole>> RolesOf(std::string_view type) {
  using enum InputRole;
  static const auto* const kRoles =
      new std::map<std::string_view, std::vector<InputRole>>{
          {"Attention", {kData, kData, kData, kSetting, kData, kData}},
          {"BatchNormalization",
           {kData, kScale, kBias, kStatistic, kStatistic}},
          {"CastLike", {kData}},
          {"Clip", {kData}},
          {"Conv", {kData, kFilter, kBias}},
          {"Compress", {kData}},
          {"ConvInteger", {kCodes, kCodes, kCodeScale, kCodeScale}},
          {"ConvTranspose", {kData, kFilter, kBias}},
          {"DeformConv", {kData, kFilter, kData, kBias, kData}},
          {"DequantizeLinear", {kCodes, kCodeScale, kCodeScale}},
          {"Dropout", {kData}},
          {"Einsum", {kMatrix, kMatrix, kMatrix, kMatrix}},
          {"GRU", {kData, kMatrix, kMatrix, kBias, kSetting, kData}},
          {"Gather", {kTable}},
          {"Gemm", {kMatrix, kMatrix, kBias}},
          {"GroupNormalization", {kData, kScale, kBias}},
          {"InstanceNormalization", {kData, kScale, kBias}},
          {"LSTM",
           {kData, kMatrix, kMatrix, kBias, kSetting, kData, kData, kScale}},
          {"LayerNormalization", {kData, kScale, kBias}},
          {"MatMul", {kMatrix, kMatrix}},
          {"MatMulInteger", {kCodes, kCodes, kCodeScale, kCodeScale}},
          {"NegativeLogLikelihoodLoss", {kData}},
          {"PRelu", {kData, kSlope}},
          {"Pad", {kData}},
          {"QLinearConv",
           {kCodes, kCodeScale, kCodeScale, kCodes, kCodeScale, kCodeScale,
            kCodeScale, kCodeScale, kCodes}},
          {"QLinearMatMul",
           {kCodes, kCodeScale, kCodeScale, kCodes, kCodeScale, kCodeScale,
            kCodeScale, kCodeScale}},
          {"QuantizeLinear", {kData, kCodeScale, kCodeScale}},
          {"RMSNormalization", {kData, kScale}},
          {"RNN", {kData, kMatrix, kMatrix, kBias, kSetting, kData}},
          {"Resize", {kData}},
          {"RotaryEmbedding", {kData}},
          {"SoftmaxCrossEntropyLoss", {kData}},
          {"Upsample", {kData}},
      };
  if (kRoles->contains(type)) return kRoles->at(type);
  // No input of these has a gradient.
  if (IsOneOf(type,
              {"ArgMax", "ArgMin", "Bernoulli", "Equal", "EyeLike", "Greater",
               "GreaterOrEqual", "IsInf", "IsNaN", "Less", "LessOrEqual",
               "NonMaxSuppression", "NonZero", "OneHot", "RandomNormalLike",
               "RandomUniformLike", "Range", "Shape", "Size"}))
    return std::vector<InputRole>();
  return std::nullopt;
}

}  // namespace

void AddTraits(std::string_view type, OpDef& def) {
  def.roles = RolesOf(type);
  def.rearranges = IsOneOf(
      type, {"Cast", "CastLike", "Expand", "Flatten", "Identity", "Reshape",
             "SequenceAt", "Slice", "Split", "SplitToSequence", "Squeeze",
             "Tile", "Transpose", "Unsqueeze"});
  def.normalizes = IsOneOf(
      type, {"BatchNormalization", "GroupNormalization",
             "InstanceNormalization", "LayerNormalization", "LpNormalization",
             "MeanVarianceNormalization", "RMSNormalization"});
  if (IsOneOf(type,
              {"Conv", "ConvInteger", "ConvTranspose", "Einsum", "Gemm",
               "MatMul", "MatMulInteger", "QLinearConv", "QLinearMatMul"}))
    def.effort = Effort::kProduct;
}

}  // namespace benday::onnx_ops
