// Ops that turn labels and categories into one another.

#include <cstdint>
#include <optional>
#include <vector>

#include "ops/onnx_ml/families.h"
#include "ops/ordering/vocabulary.h"

namespace benday::onnx_ops::ml {
namespace {

Value Find(OpBuilder b, Value x, const Tensor& keys) {
  return b.Emit(op::kFind, x, {{"keys", keys}});
}

// What a key that is not listed gives.
Value DefaultOf(OpBuilder b, const Node& node, DType dtype) {
  const Attributes& attrs = node.attrs();
  if (const Tensor* given = attrs.GetTensor("default_tensor")) {
    return b.Reshape(b.Constant(*given), {1});
  }
  if (dtype == DType::kString) {
    return b.Constant(
        Tensor::OfStrings({1}, {attrs.GetString("default_string", "_Unused")}));
  }
  if (IsFloat(dtype))
    return b.Full({dtype, {1}}, attrs.GetFloat("default_float", -0.0));
  return b.Cast(b.IntVector({attrs.GetInt("default_int64", -1)}), dtype);
}

Value Mapped(OpBuilder b, const Node& node, const std::optional<Tensor>& keys,
             const std::optional<Tensor>& values) {
  if (!keys || !values || keys->size() != values->size()) {
    return b.Fail("needs as many keys as values, and at least one");
  }
  // The place -1 is the last.
  const Value table =
      b.Concat({b.Constant(*values), DefaultOf(b, node, values->dtype())}, 0);
  return b.Gather(table, Find(b, node.input(), *keys), 0);
}

// It works in either direction.
Value MappedByType(OpBuilder b, const Node& node,
                   const std::optional<Tensor>& names,
                   const std::optional<Tensor>& numbers) {
  return node.input().dtype() == DType::kString
             ? Mapped(b, node, names, numbers)
             : Mapped(b, node, numbers, names);
}

Value CategoryMapper(OpBuilder b, const Node& node) {
  return MappedByType(b, node, ListOf(node, {"cats_strings"}),
                      ListOf(node, {"cats_int64s"}));
}

Value LabelEncoder(OpBuilder b, const Node& node) {
  if (const std::optional<Tensor> names = ListOf(node, {"classes_strings"})) {
    return MappedByType(
        b, node, names,
        Tensor::Of<int64_t>(names->shape(),
                            AllAxes(static_cast<int>(names->size()))));
  }
  return Mapped(b, node,
                ListOf(node, {"keys_strings", "keys_int64s", "keys_floats",
                              "keys_tensor"}),
                ListOf(node, {"values_strings", "values_int64s",
                              "values_floats", "values_tensor"}));
}

Value OneHotEncoder(OpBuilder b, const Node& node) {
  const std::optional<Tensor> categories =
      ListOf(node, {"cats_strings", "cats_int64s"});
  if (!categories) return b.Fail("it has no categories");
  Value x = node.input();
  if (x.dtype() != DType::kString) x = b.Cast(x, DType::kI64);
  Value places = Find(b, x, *categories);
  if (!node.attrs().GetBool("zeros", true)) {
    places = CheckRange(b, places, 0, categories->size(),
                        "unknown category, number");
  }
  return b.Cast(b.Equal(b.Reshape(places, Join({x.shape(), {1}})),
                        b.Iota(categories->size())),
                DType::kF32);
}

Value ZipMap(OpBuilder b, const Node& node) {
  const Value labels = ClassLabels(b, node);
  const Value scores = Features(b, node);
  Require(b, labels.size() == scores.dim(1), "it has ", labels.size(),
          " labels for ", scores.dim(1), " classes");
  return b.Emit(kContainerOp, {labels, scores}, {{"kind", kMapsKind}});
}

}  // namespace

void AddEncoders(Registry& registry) {
  const std::vector<InputRole> keys = {InputRole::kSetting};
  registry.AddOp({.key = Key("CategoryMapper"),
                  .attributes = "cats_int64s:ints cats_strings:strings "
                                "default_int64:int? default_string:string?",
                  .decompose = CategoryMapper,
                  .roles = keys});
  registry.AddOp(
      {.key = Key("LabelEncoder"),
       .attributes =
           "classes_strings:strings? default_float:float? default_int64:int? "
           "default_string:string? default_tensor:tensor? keys_floats:floats? "
           "keys_int64s:ints? keys_strings:strings? keys_tensor:tensor? "
           "values_floats:floats? values_int64s:ints? values_strings:strings? "
           "values_tensor:tensor?",
       .decompose = LabelEncoder,
       .roles = keys});
  registry.AddOp(
      {.key = Key("OneHotEncoder"),
       .attributes = "cats_int64s:ints? cats_strings:strings? zeros:int?",
       .decompose = OneHotEncoder,
       .roles = keys});
  registry.AddOp(
      {.key = Key("ZipMap"),
       .attributes = "classlabels_int64s:ints? classlabels_strings:strings?",
       .decompose = ZipMap});
}

}  // namespace benday::onnx_ops::ml
