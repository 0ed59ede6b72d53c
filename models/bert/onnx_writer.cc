#include "models/bert/onnx_writer.h"

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace benday::bert {

const std::vector<Dim>* OnnxWriter::ShapeOf(const Id& x) const {
  const KnownTensor* known = builder_.Find(x);
  if (known == nullptr || !known->info.shape) return nullptr;
  return &*known->info.shape;
}

std::optional<int64_t> OnnxWriter::RankOf(const Id& x) const {
  const std::vector<Dim>* shape = ShapeOf(x);
  if (shape == nullptr) return std::nullopt;
  return std::ssize(*shape);
}

std::optional<int64_t> OnnxWriter::SizeOf(const Id& x, int64_t axis) const {
  const std::vector<Dim>* shape = ShapeOf(x);
  if (shape == nullptr) return std::nullopt;
  if (axis < 0) axis += std::ssize(*shape);
  if (axis < 0 || axis >= std::ssize(*shape) || !(*shape)[axis].is_fixed()) {
    return std::nullopt;
  }
  return (*shape)[axis].size;
}

Ids OnnxWriter::Node(ModelNode node) {
  Ids none(node.outputs.size());
  if (opset() < kOldestOpset) {
    Record(Unsupported("BERT needs opset ", kOldestOpset,
                       " or later, and the model has ", opset()));
  }
  for (const Id& input : node.inputs) {
    if (builder_.Find(input) == nullptr) {
      Fail("the model has no tensor '", input, "'");
    }
  }
  if (!ok()) return none;
  for (const auto& [name, value] : defaults_) {
    if (!builder_.scope().attrs.Has(name)) node.attrs.Set(name, value);
  }
  absl::StatusOr<Ids> outputs = builder_.TryAddNode(std::move(node));
  Record(outputs.status());
  return std::move(outputs).value_or(std::move(none));
}

Id OnnxWriter::Op(std::string_view type, Ids inputs, Attributes attrs) {
  return Node({.op_type = std::string(type),
               .inputs = std::move(inputs),
               .outputs = {absl::StrCat(type, ":0")},
               .attrs = std::move(attrs)})[0];
}

// A constant needs no placement, and ONNX Runtime would take one for its value.
Id OnnxWriter::Constant(Tensor tensor) {
  const Attributes only = {{"value", std::move(tensor)}};
  Id id = Op("Constant", {}, only);
  if (ok()) *builder_.ProducerAttributes(id) = only;
  return id;
}

Id OnnxWriter::Scalar(DType dtype, double value) {
  return Constant(Tensor::Scalar(dtype, value));
}

Id OnnxWriter::Vector(const Ints& values) {
  return Constant(Tensor::Of<int64_t>({std::ssize(values)}, values));
}

Id OnnxWriter::Cast(const Id& x, DType dtype) {
  const KnownTensor* known = builder_.Find(x);
  if (known != nullptr && known->info.dtype == dtype) return x;
  return Op("Cast", {x}, {{"to", OnnxCode(dtype)}});
}

Id OnnxWriter::Convert(const Id& x, DType from, DType to) {
  return from == to ? x : Cast(x, to);
}

Id OnnxWriter::Clamp(const Id& x, DType dtype, double limit) {
  return Op("Min",
            {Op("Max", {x, Scalar(dtype, -limit)}), Scalar(dtype, limit)});
}

Id OnnxWriter::Reshape(const Id& x, const Ints& shape) {
  return Op("Reshape", {x, Vector(shape)});
}

Id OnnxWriter::ReshapeLike(const Id& x, const Id& like) {
  return Op("Reshape", {x, Op("Shape", {like})});
}

Id OnnxWriter::Transpose(const Id& x, const Ints& perm) {
  return Op("Transpose", {x}, {{"perm", perm}});
}

Id OnnxWriter::Unsqueeze(const Id& x, const Ints& axes) {
  if (opset() < 13) return Op("Unsqueeze", {x}, {{"axes", axes}});
  return Op("Unsqueeze", {x, Vector(axes)});
}

Id OnnxWriter::Slice(const Id& x, int64_t axis, int64_t start, int64_t size) {
  if (opset() < 10) {
    return Op("Slice", {x},
              {{"axes", Ints{axis}},
               {"starts", Ints{start}},
               {"ends", Ints{start + size}}});
  }
  return Op("Slice",
            {x, Vector({start}), Vector({start + size}), Vector({axis})});
}

Id OnnxWriter::Gather(const Id& x, const Id& indices, int64_t axis) {
  return Op("Gather", {x, indices}, {{"axis", axis}});
}

Id OnnxWriter::Reduce(std::string_view type, const Id& x, const Ints& axes,
                      bool keep) {
  Attributes attrs = {{"keepdims", int64_t{keep}}};
  if (axes.empty()) return Op(type, {x}, attrs);
  if (opset() < (type == "ReduceSum" ? 13 : 18)) {
    return Op(type, {x}, attrs.Set("axes", axes));
  }
  return Op(type, {x, Vector(axes)}, attrs);
}

Id OnnxWriter::Length(const Id& x, int64_t axis) {
  return Gather(Op("Shape", {x}),
                Scalar(DType::kI64, static_cast<double>(axis)), 0);
}

Id OnnxWriter::Range(const Id& length) {
  if (opset() >= 11) {
    return Op("Range",
              {Scalar(DType::kI64, 0), length, Scalar(DType::kI64, 1)});
  }
  const Id ones = Op("ConstantOfShape", {Reshape(length, {1})},
                     {{"value", Tensor::Of<float>({1}, {1})}});
  return Reshape(Op("NonZero", {ones}), {-1});
}

Id OnnxWriter::Range(int64_t length) {
  return Range(Scalar(DType::kI64, static_cast<double>(length)));
}

Id OnnxWriter::Checked(const Id& indices, const Id& length) {
  const Id all = Range(length);
  return Gather(all, Cast(indices, DType::kI64), 0);
}

Id OnnxWriter::Dropout(const Id& x, double ratio) {
  if (ratio == 0) return x;
  if (opset() < 12) return Op("Dropout", {x}, {{"ratio", ratio}});
  return Op("Dropout",
            {x, Scalar(DType::kF32, ratio), Scalar(DType::kBool, 1)});
}

}  // namespace benday::bert
