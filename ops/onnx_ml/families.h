// What the files of this plugin share. Its ops' numbers are attributes, so none
// of them train.

#ifndef BENDAY_OPS_ONNX_ML_FAMILIES_H_
#define BENDAY_OPS_ONNX_ML_FAMILIES_H_

#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>

#include "core/plugin/registry.h"
#include "ops/onnx/formulas.h"

namespace benday::onnx_ops::ml {

inline std::string Key(std::string_view type) {
  return absl::StrCat("ai.onnx.ml.", type);
}

void AddEncoders(Registry& registry);
void AddLinearModels(Registry& registry);
void AddPreprocessing(Registry& registry);
void AddSupportVectorMachines(Registry& registry);
void AddTreeEnsembles(Registry& registry);

// The first of these attributes that the node has, as a vector. Lists of floats
// are f32.
std::optional<Tensor> ListOf(const Node& node,
                             std::initializer_list<std::string_view> names);

// The input as rows of f32, or of f64 if it has that type.
Value Features(OpBuilder b, const Node& node);

// The list `name`, which must fill `shape`. Zeros if it `may_lack` it.
Value Numbers(OpBuilder b, const Node& node, std::string_view name,
              const Shape& shape, DType dtype, bool may_lack = false);

// A classifier's labels, as a vector.
Value ClassLabels(OpBuilder b, const Node& node);

// For each row, the label of its first highest score.
Value BestLabels(OpBuilder b, Value labels, Value scores);

// The scores of two classes, from a column of the second's.
Value BothClasses(OpBuilder b, Value second, bool is_probability);

// Applies a post_transform to each row.
Value Transformed(OpBuilder b, Value scores, std::string_view transform);
std::string TransformOf(OpBuilder b, const Node& node);

}  // namespace benday::onnx_ops::ml

#endif  // BENDAY_OPS_ONNX_ML_FAMILIES_H_
