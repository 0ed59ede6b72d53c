#include <algorithm>
#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/str_split.h"
#include "core/base/tensor.h"
#include "core/testing/testing.h"
#include "onnx/onnx_pb.h"
#include "tests/fuzz/mutators.h"

namespace benday::fuzz {
namespace {

using onnx::AttributeProto;
using onnx::GraphProto;
using onnx::NodeProto;
using onnx::TensorProto;

// All that can be changed in a model, its subgraphs and its functions.
struct Parts {
  void Add(GraphProto& graph) {
    graphs.push_back(&graph);
    for (TensorProto& tensor : *graph.mutable_initializer()) {
      tensors.push_back(&tensor);
      names.push_back(tensor.name());
    }
    for (onnx::ValueInfoProto& input : *graph.mutable_input()) {
      inputs.push_back(input.mutable_type()->mutable_tensor_type());
      names.push_back(input.name());
    }
    for (NodeProto& node : *graph.mutable_node()) Add(node);
  }

  void Add(NodeProto& node) {
    nodes.push_back(&node);
    names.insert(names.end(), node.output().begin(), node.output().end());
    for (AttributeProto& attribute : *node.mutable_attribute()) {
      attributes.push_back(&attribute);
      if (attribute.has_t()) tensors.push_back(attribute.mutable_t());
      if (attribute.has_g()) Add(*attribute.mutable_g());
    }
  }

  std::vector<GraphProto*> graphs;
  std::vector<NodeProto*> nodes;
  std::vector<AttributeProto*> attributes;
  std::vector<TensorProto*> tensors;
  std::vector<onnx::TypeProto::Tensor*> inputs;
  std::vector<std::string> names = {""};
};

template <typename Field, typename Draw>
void ChangeList(Field& list, Dice& dice, const Draw& draw) {
  const int how = list.empty() ? 0 : dice.Below(8);
  if (how == 0) {
    list.Add(draw());
  } else if (how == 1) {
    list.erase(list.begin() + dice.Below(list.size()));
  } else if (how == 2) {
    std::ranges::fill(list, draw());
  } else {
    dice.Pick(list) = draw();
  }
}

int AnyElementType(Dice& dice) { return 1 + dice.Below(24); }

// Keeps the number of bytes right, unless the tensor is large.
void ChangeTensor(TensorProto& tensor, Dice& dice) {
  const int how = dice.Below(6);
  if (how == 0) tensor.set_data_type(AnyElementType(dice));
  if (how == 1 || how == 2) {
    ChangeList(*tensor.mutable_dims(), dice, [&] { return dice.Int(); });
  }
  const TensorType type = {
      DTypeFromOnnx(tensor.data_type()).value_or(DType::kU8),
      {tensor.dims().begin(), tensor.dims().end()}};
  if (!type.Validate().ok() || type.bytes() > 2048) return;
  std::string& bytes = *tensor.mutable_raw_data();
  const size_t old_size = bytes.size();
  bytes.resize(type.bytes());
  for (size_t i = old_size; old_size > 0 && i < bytes.size(); ++i) {
    bytes[i] = bytes[i - old_size];
  }
  if (how <= 2 || bytes.empty()) return;
  const Tensor number =
      IsFloat(type.dtype)
          ? Tensor::Scalar(type.dtype, dice.Float())
          : *Tensor::Of<int64_t>({}, {dice.Int()}).Cast(type.dtype);
  const int64_t only = dice.Below(4) == 0 ? -1 : dice.Below(type.size());
  for (int64_t i = 0; i < type.size(); ++i) {
    if (only >= 0 && i != only) continue;
    std::memcpy(&bytes[i * number.bytes()], number.data(), number.bytes());
  }
}

void ChangeInput(onnx::TypeProto::Tensor& input, Dice& dice) {
  if (dice.Below(5) == 0) {
    input.set_elem_type(AnyElementType(dice));
    return;
  }
  ChangeList(*input.mutable_shape()->mutable_dim(), dice, [&] {
    onnx::TensorShapeProto::Dimension dim;
    dim.set_dim_value(dice.Int());
    return dim;
  });
}

void ChangeAttribute(AttributeProto& attribute, Dice& dice) {
  const auto real = [&] { return static_cast<float>(dice.Float()); };
  if (attribute.type() == AttributeProto::INT) attribute.set_i(dice.Int());
  if (attribute.type() == AttributeProto::FLOAT) attribute.set_f(real());
  if (attribute.type() == AttributeProto::INTS) {
    ChangeList(*attribute.mutable_ints(), dice, [&] { return dice.Int(); });
  }
  if (attribute.type() == AttributeProto::FLOATS) {
    ChangeList(*attribute.mutable_floats(), dice, real);
  }
}

// One that the op declares, with a numeric value.
void AddAttribute(NodeProto& node, Dice& dice) {
  const OpDef* def = TestRegistry().FindOp(absl::StrCat(
      node.domain().empty() ? "onnx" : node.domain(), ".", node.op_type()));
  if (def == nullptr) return;
  const std::vector<std::string> entries = absl::StrSplit(def->attributes, ' ');
  const std::string& entry = dice.Pick(entries);
  AttributeProto added;
  added.set_name(entry.substr(0, entry.find(':')));
  const auto kind = DeclaredKind(*def, added.name());
  if (kind == AttributeKind::kInt) added.set_type(AttributeProto::INT);
  if (kind == AttributeKind::kInts) added.set_type(AttributeProto::INTS);
  if (kind == AttributeKind::kFloat) added.set_type(AttributeProto::FLOAT);
  if (!added.has_type() || std::ranges::count(node.attribute(), added.name(),
                                              &AttributeProto::name) > 0) {
    return;
  }
  ChangeAttribute(added, dice);
  while (kind == AttributeKind::kInts && dice.Below(2) == 0) {
    added.add_ints(dice.Int());
  }
  *node.add_attribute() = added;
}

// Gives an input of the node a tensor of its own, which is then free to differ.
void AddOperand(NodeProto& node, GraphProto& graph, Dice& dice) {
  TensorProto& tensor = *graph.add_initializer();
  tensor.set_name(absl::StrCat("t", dice.Below(1000)));
  tensor.set_data_type(dice.Below(3) == 0 ? TensorProto::FLOAT
                                          : TensorProto::INT64);
  while (dice.Below(2) == 0) tensor.add_dims(dice.Below(4));
  ChangeTensor(tensor, dice);
  ChangeList(*node.mutable_input(), dice, [&] { return tensor.name(); });
}

void ChangeNode(onnx::ModelProto& model, Parts& parts, Dice& dice) {
  NodeProto& node = *dice.Pick(parts.nodes);
  const auto any_name = [&] { return dice.Pick(parts.names); };
  switch (dice.Below(8)) {
    case 0:
      ChangeList(*node.mutable_input(), dice, any_name);
      break;
    case 1:
      ChangeList(*node.mutable_output(), dice,
                 [&] { return absl::StrCat("o", dice.Below(1000)); });
      break;
    case 2:
      AddOperand(node, *model.mutable_graph(), dice);
      break;
    case 3:
      if (node.attribute_size() == 0) break;
      node.mutable_attribute()->DeleteSubrange(
          dice.Below(node.attribute_size()), 1);
      break;
    case 4:
      model.mutable_opset_import(0)->set_version(1 + dice.Below(26));
      break;
    case 5:
      dice.Pick(parts.graphs)->add_output()->set_name(any_name());
      break;
    default:
      AddAttribute(node, dice);
  }
}

bool Parse(std::string_view bytes, onnx::ModelProto& model) {
  return model.ParseFromString(bytes) && model.graph().node_size() > 0 &&
         model.opset_import_size() > 0;
}

}  // namespace

std::string MutateOnnx(std::string_view bytes, Dice& dice) {
  onnx::ModelProto model;
  if (!Parse(bytes, model)) return "";
  do {
    Parts parts;
    parts.Add(*model.mutable_graph());
    for (onnx::FunctionProto& function : *model.mutable_functions()) {
      for (NodeProto& node : *function.mutable_node()) parts.Add(node);
    }
    const int what = dice.Below(8);
    if (what < 3 && !parts.tensors.empty()) {
      ChangeTensor(*dice.Pick(parts.tensors), dice);
    } else if (what < 5 && !parts.inputs.empty()) {
      ChangeInput(*dice.Pick(parts.inputs), dice);
    } else if (what < 7 && !parts.attributes.empty()) {
      ChangeAttribute(*dice.Pick(parts.attributes), dice);
    } else {
      ChangeNode(model, parts, dice);
    }
  } while (dice.Below(3) == 0);
  return model.SerializeAsString();
}

std::string ChainOnnx(std::string_view first, std::string_view second,
                      Dice& dice) {
  onnx::ModelProto model;
  onnx::ModelProto next;
  if (!Parse(first, model) || !Parse(second, next) ||
      model.graph().output_size() == 0) {
    return "";
  }
  const std::string suffix = absl::StrCat("_", dice.Below(100));
  const auto rename = [&](auto& names) {
    for (std::string& name : names) name += name.empty() ? "" : suffix;
  };
  const auto rename_each = [&](auto& protos) {
    for (auto& proto : protos) *proto.mutable_name() += suffix;
  };
  GraphProto& graph = *next.mutable_graph();
  for (NodeProto& node : *graph.mutable_node()) {
    rename(*node.mutable_input());
    rename(*node.mutable_output());
  }
  rename_each(*graph.mutable_input());
  rename_each(*graph.mutable_output());
  rename_each(*graph.mutable_initializer());
  if (auto& inputs = *graph.mutable_node(0)->mutable_input(); !inputs.empty()) {
    inputs[dice.Below(2) == 0 ? 0 : dice.Below(inputs.size())] =
        dice.Pick(model.graph().output()).name();
  }
  model.mutable_graph()->clear_output();
  model.mutable_graph()->MergeFrom(graph);
  return model.SerializeAsString();
}

}  // namespace benday::fuzz
