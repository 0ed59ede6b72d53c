// Binds the ModelBuilder behind popart.Builder.

#include "python/native/builder.h"

#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

#include "core/model/model_builder.h"
#include "python/native/bindings.h"

namespace benday::python {
namespace {

using Strings = std::vector<std::string>;
using Subgraph = std::shared_ptr<const ModelGraph>;

// From a kind and a value, so that an empty list has a kind too.
Attribute ToAttribute(const std::string& name, nb::handle tagged) {
  const auto kind = nb::cast<std::string>(tagged[0]);
  const nb::object value = tagged[1];
  if (kind == "int") return nb::cast<int64_t>(value);
  if (kind == "float") return double{nb::cast<float>(value)};
  if (kind == "string") return nb::cast<std::string>(value);
  if (kind == "ints") return nb::cast<Ints>(value);
  if (kind == "floats") return nb::cast<std::vector<double>>(value);
  if (kind == "strings") return nb::cast<Strings>(value);
  if (kind == "tensor") return ToTensor(name, value);
  return std::make_shared<const ModelGraph>(
      nb::cast<const ModelBuilder&>(value).model().graph);
}

nb::object ToTagged(const Attribute& attribute) {
  const auto convert = []<typename T>(const T& value) {
    if constexpr (std::is_same_v<T, Tensor> || std::is_same_v<T, Subgraph>) {
      return nb::none();
    } else {
      return nb::cast(value);
    }
  };
  return nb::make_tuple(ToText(AttributeKindName(KindOf(attribute))),
                        std::visit(convert, attribute));
}

void SetOrErase(Attributes& attrs, const std::string& name, nb::handle tagged) {
  if (tagged.is_none()) {
    attrs.Erase(name);
  } else {
    attrs.Set(name, ToAttribute(name, tagged));
  }
}

void Create(ModelBuilder* self, const Model* model, int64_t opset) {
  new (self)
      ModelBuilder(model != nullptr ? *model
                                    : Model{.graph = {.name = "maingraph"},
                                            .ir_version = 4,
                                            .opsets = {{"", opset}}});
  self->ListInitializers();
  self->InferTypes(
      {&Plugins(), [](Model& node) { ToPopartDialect(node, {}); }});
}

std::string AddInput(ModelBuilder& self, const std::string& name,
                     int64_t onnx_type, const std::optional<Shape>& shape) {
  ValueInfo info = {name, DTypeFromOnnx(onnx_type)};
  if (shape) {
    info.shape.emplace();
    for (int64_t size : *shape) {
      info.shape->push_back({std::max<int64_t>(size, -1)});
    }
  }
  return self.AddInput(std::move(info));
}

Strings AddNode(ModelBuilder& self, const std::string& domain,
                const std::string& op_type, const Strings& inputs,
                const Strings& outputs, const nb::dict& attributes,
                const std::string& name) {
  ModelNode node = {op_type, inputs, outputs, {}, domain, name};
  for (const auto& [key, tagged] : attributes) {
    SetOrErase(node.attrs, nb::cast<std::string>(key), tagged);
  }
  if (node.OpKey() == "onnx.Scan") node.attrs.Set(kBuiltScan, 1);
  const Tensor* value = node.attrs.GetTensor("value");
  node.is_listed = value != nullptr && IsListedByPopart(value->dtype());
  DropCapturedInputs(node, [&](const std::string& tensor) {
    return self.Find(tensor) != nullptr;
  });
  return Check(self.TryAddNode(std::move(node)));
}

nb::object TypeOf(const ModelBuilder& self, const std::string& name) {
  const KnownTensor* known = self.Find(name);
  if (known == nullptr) return nb::none();
  const ValueInfo& info = known->info;
  std::optional<Shape> shape;
  if (info.shape) {
    shape.emplace();
    for (const Dim& dim : *info.shape) shape->push_back(dim.size);
  }
  return nb::make_tuple(ToText(info.dtype ? LongDTypeName(*info.dtype) : ""),
                        shape);
}

nb::object Producer(const ModelBuilder& self, const std::string& name) {
  const ModelNode* node = self.FindProducer(name);
  if (node == nullptr) return nb::none();
  nb::dict attributes;
  for (const auto& [key, value] : node->attrs) {
    attributes[ToText(key)] = ToTagged(value);
  }
  return nb::make_tuple(node->op_type, node->outputs, attributes);
}

void SetNodeAttribute(ModelBuilder& self, const std::string& output,
                      const std::string& name, nb::handle tagged) {
  if (Attributes* attrs = self.ProducerAttributes(output)) {
    SetOrErase(*attrs, name, tagged);
  } else {
    Check(Invalid("no node of this graph computes '", output, "'"));
  }
}

Strings InputNames(const ModelBuilder& self) {
  Strings names;
  for (const ValueInfo& input : self.model().graph.inputs) {
    names.push_back(input.name);
  }
  return names;
}

}  // namespace

void BindModelBuilder(nb::module_& module) {
  BindModelEditing(module);
  BindModelStorage(module);
  BindSchemas(module);
  nb::class_<ModelBuilder>(module, "ModelBuilder")
      .def("__init__", Create, nb::arg().none(), nb::arg())
      .def("child", &ModelBuilder::Child, nb::keep_alive<0, 1>())
      .def("model", [](const ModelBuilder& self) { return self.model(); })
      .def("opsets", &ModelBuilder::opsets)
      .def("set_opset", &ModelBuilder::SetOpset)
      .def("set_graph_name", &ModelBuilder::SetGraphName)
      .def("set_metadata", &ModelBuilder::SetMetadata)
      .def("add_input", AddInput, nb::arg(), nb::arg(), nb::arg().none())
      .def("add_outer_input",
           [](ModelBuilder& self, const std::string& name) {
             Check(self.AddOuterInput(name));
           })
      .def("add_initializer",
           [](ModelBuilder& self, const std::string& name, nb::handle array) {
             const Tensor tensor = ToTensor(name, array);
             return self.AddInitializer(name, tensor,
                                        IsListedByPopart(tensor.dtype()));
           })
      .def("add_output",
           [](ModelBuilder& self, const std::string& name) {
             self.AddOutput({name});
           })
      .def("add_node", AddNode)
      .def("input_names", InputNames)
      .def("is_initializer",
           [](const ModelBuilder& self, const std::string& name) {
             return self.IsInitializer(name);
           })
      .def("type_of", TypeOf)
      .def("producer", Producer)
      .def("set_node_attribute", SetNodeAttribute, nb::arg(), nb::arg(),
           nb::arg().none())
      .def_prop_rw(
          "name_prefix", [](ModelBuilder& self) { return self.scope().prefix; },
          [](ModelBuilder& self, const std::string& prefix) {
            self.scope().prefix = prefix;
          })
      .def("scope_attribute",
           [](ModelBuilder& self, const std::string& name) {
             const Attribute* value = self.scope().attrs.Find(name);
             return value != nullptr ? ToTagged(*value) : nb::none();
           })
      .def(
          "set_scope_attribute",
          [](ModelBuilder& self, const std::string& name, nb::handle tagged) {
            SetOrErase(self.scope().attrs, name, tagged);
          },
          nb::arg(), nb::arg().none());
}

}  // namespace benday::python
