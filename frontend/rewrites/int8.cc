#include "frontend/rewrites/int8.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "frontend/model_queries.h"
#include "frontend/trainable.h"

namespace benday {
namespace {

constexpr int64_t kLeastElements = 1024;
constexpr int64_t kAxisOpset = 13;  // Before it, the op has only one scale.
constexpr float kLargestCode = 127;

struct Codes {
  Tensor bytes;
  std::vector<float> scales;
  int64_t axis = 0;
};

absl::StatusOr<Codes> Quantise(const Tensor& weight, int64_t axis) {
  ABSL_ASSIGN_OR_RETURN(const Tensor floats, weight.Cast(DType::kF32));
  const auto values = floats.values<float>();
  const int64_t channels = weight.shape()[axis];
  const int64_t stride = RowMajorStrides(weight.shape())[axis];
  Codes codes = {.scales = std::vector<float>(channels), .axis = axis};
  for (int64_t i = 0; i < weight.size(); ++i) {
    float& scale = codes.scales[i / stride % channels];
    scale = std::max(scale, std::abs(values[i]) / kLargestCode);
  }
  std::ranges::replace_if(
      codes.scales, [](float scale) { return !std::isnormal(scale); }, 1.0F);
  ABSL_ASSIGN_OR_RETURN(codes.bytes,
                        Tensor::Zeros({DType::kI8, weight.shape()}));
  const auto bytes = codes.bytes.mutable_values<int8_t>();
  for (int64_t i = 0; i < weight.size(); ++i) {
    const float code = values[i] / codes.scales[i / stride % channels];
    bytes[i] = static_cast<int8_t>(std::lrint(code));
  }
  return codes;
}

int64_t OutputAxis(const ModelNode& reader, int64_t rank) {
  if (IsOp(&reader, {"ConvTranspose"})) return 1;
  const bool first =
      IsOp(&reader, {"Conv", "Transpose"}) || reader.attrs.GetBool("transB");
  return first ? 0 : rank - 1;
}

class Rewriter {
 public:
  explicit Rewriter(Model& model)
      : graph_(model.graph), has_axis_(model.opsets[""] >= kAxisOpset) {}

  absl::Status Run(const std::set<std::string>& weights) && {
    for (Initializer& stored : std::exchange(graph_.initializers, {})) {
      if (weights.contains(stored.name)) {
        ABSL_RETURN_IF_ERROR(Replace(stored));
      } else {
        graph_.initializers.push_back(std::move(stored));
      }
    }
    std::erase_if(graph_.inputs, [&](const ValueInfo& input) {
      return weights.contains(input.name);
    });
    graph_.nodes.insert(graph_.nodes.begin(), added_.begin(), added_.end());
    return SortAndCheck(graph_);
  }

 private:
  absl::Status Replace(const Initializer& weight) {
    std::vector<ModelNode*> readers;
    for (ModelNode& node : graph_.nodes) {
      if (std::ranges::count(node.Reads(), weight.name) > 0)
        readers.push_back(&node);
    }
    const int64_t rank = weight.tensor.type().rank();
    const bool is_table =
        std::ranges::all_of(readers, [](const ModelNode* node) {
          return IsOp(node, {"Gather"}) && node->attrs.GetInt("axis") == 0;
        });
    ABSL_ASSIGN_OR_RETURN(
        const Codes codes,
        Quantise(weight.tensor,
                 is_table ? rank - 1 : OutputAxis(*readers[0], rank)));
    const std::string bytes = Store(weight.name + "/int8", codes.bytes);
    if (!is_table) {
      Dequantise(bytes, weight.name, codes, weight.tensor.dtype());
      return absl::OkStatus();
    }
    for (ModelNode* gather : readers) {  // Only the rows that are needed.
      const std::string rows = gather->outputs[0];
      gather->inputs[0] = bytes;
      gather->outputs[0] = rows + "/int8";
      Dequantise(gather->outputs[0], rows, codes, weight.tensor.dtype());
    }
    return absl::OkStatus();
  }

  void Dequantise(const std::string& bytes, const std::string& output,
                  const Codes& codes, DType dtype) {
    const int64_t from_end = codes.bytes.type().rank() - codes.axis;
    Shape shape(has_axis_ ? 1 : from_end, 1);
    shape[0] = std::ssize(codes.scales);
    const std::string scales =
        Store(output + "/scales", Tensor::Of<float>(shape, codes.scales));
    const std::string floats = dtype == DType::kF32 ? output : output + "/f32";
    if (has_axis_) {
      added_.push_back({"DequantizeLinear",
                        {bytes, scales},
                        {floats},
                        {{"axis", -from_end}}});
    } else {
      const std::string one =
          Store(output + "/one", Tensor::Scalar(DType::kF32, 1));
      added_.push_back({"DequantizeLinear", {bytes, one}, {output + "/codes"}});
      added_.push_back({"Mul", {output + "/codes", scales}, {floats}});
    }
    if (floats != output)
      added_.push_back({"Cast", {floats}, {output}, {{"to", OnnxCode(dtype)}}});
  }

  std::string Store(std::string name, Tensor tensor) {
    graph_.initializers.push_back({name, std::move(tensor)});
    return name;
  }

  ModelGraph& graph_;
  const bool has_axis_;
  std::vector<ModelNode> added_;
};

}  // namespace

absl::StatusOr<Model> WithInt8Weights(const Registry& registry, Model model) {
  if (const int64_t opset = model.opsets[""]; opset < kLeastInt8Opset) {
    return Unsupported("int8 weights need opset ", kLeastInt8Opset,
                       " or later, and the model has ", opset);
  }
  ABSL_ASSIGN_OR_RETURN(
      const std::vector<WeightChoice> choices,
      ChooseWeights(registry, model.graph, NamesOf(model.graph.outputs)));
  std::set<std::string> weights;
  for (const WeightChoice& choice : choices) {
    if ((choice.trains || !choice.copy_of.empty()) && choice.type.rank() > 1 &&
        choice.type.size() >= kLeastElements) {
      weights.insert(choice.name);
    }
  }
  // Before version 4 of the format, every initializer is also an input.
  model.ir_version = std::max<int64_t>(model.ir_version, 4);
  ABSL_RETURN_IF_ERROR(Rewriter(model).Run(weights));
  return model;
}

}  // namespace benday
