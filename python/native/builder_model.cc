// Binds the reading, changing and writing of a whole model.

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "core/model/onnx_file.h"
#include "frontend/rewrites/graph_edits.h"
#include "frontend/rewrites/int8.h"
#include "frontend/rewrites/scaling.h"
#include "python/native/bindings.h"
#include "python/native/builder.h"
#include "python/native/convert.h"

namespace benday::python {
namespace {

using Numbers = std::vector<double>;

nb::list TensorNames(const Model& model) {
  const ModelGraph& graph = model.graph;
  nb::list names;
  for (const ValueInfo& input : graph.RequiredInputs()) {
    names.append(ToText(input.name));
  }
  for (const Initializer& stored : graph.initializers) {
    names.append(ToText(stored.name));
  }
  for (const ModelNode& node : graph.nodes) {
    for (const std::string& name : node.outputs) {
      if (!name.empty()) names.append(ToText(name));
    }
  }
  return names;
}

nb::list Initializers(const Model& model) {
  nb::list list;
  for (const Initializer& stored : model.graph.initializers) {
    list.append(nb::make_tuple(ToText(stored.name),
                               ToText(LongDTypeName(stored.tensor.dtype())),
                               stored.tensor.shape()));
  }
  return list;
}

nb::object ReadInitializer(const Model& model, const std::string& name) {
  const Initializer* stored = model.graph.FindInitializer(name);
  if (stored == nullptr) {
    Check(Invalid("the model has no initializer '", name, "'"));
    return {};
  }
  return ToArray(Check(stored->tensor.Clone()));
}

void SetInitializer(Model& model, const std::string& name, nb::handle array) {
  Tensor tensor = ToTensor(name, array);
  std::vector<Initializer>& all = model.graph.initializers;
  const auto found = std::ranges::find(all, name, &Initializer::name);
  if (found == all.end()) {
    all.push_back({name, tensor, "", IsListedByPopart(tensor.dtype())});
    // Before version 4 of the format, every initializer is also an input.
    model.ir_version = std::max<int64_t>(model.ir_version, 4);
    return;
  }
  const TensorType& type = found->tensor.type();
  if (tensor.shape() != type.shape) {
    Check(Invalid("the initializer '", name, "' has the shape ",
                  ShapeToString(type.shape), ", not ",
                  ShapeToString(tensor.shape())));
  }
  found->tensor = Check(tensor.Cast(type.dtype));
}

// Whatever its shape was, also as an input.
void ReplaceInitializer(Model& model, const std::string& name,
                        nb::handle array) {
  const Tensor tensor = ToTensor(name, array);
  std::vector<Initializer>& all = model.graph.initializers;
  if (const auto found = std::ranges::find(all, name, &Initializer::name);
      found != all.end()) {
    found->tensor = Check(tensor.Cast(found->tensor.dtype()));
  } else {
    SetInitializer(model, name, array);
  }
  for (ValueInfo& input : model.graph.inputs) {
    if (input.name != name) continue;
    input.shape.emplace();
    for (const int64_t size : tensor.shape()) input.shape->push_back({size});
  }
}

// Of the same type, and any shape.
void MakeInput(Model& model, const std::string& name) {
  ModelGraph& graph = model.graph;
  const Initializer* stored = graph.FindInitializer(name);
  if (stored == nullptr) throw nb::key_error(name.c_str());
  std::erase_if(graph.inputs,
                [&](const ValueInfo& input) { return input.name == name; });
  graph.inputs.push_back({name, stored->tensor.dtype()});
  std::erase_if(graph.initializers,
                [&](const Initializer& each) { return each.name == name; });
}

void BindTransformations(nb::class_<Model> model) {
  model
      .def("convert_elements",
           [](Model& self, int64_t from, int64_t to, bool clips) {
             Model changed = self;
             Check(ConvertElements(
                 changed.graph, DTypeFromOnnx(from).value_or(DType::kString),
                 DTypeFromOnnx(to).value_or(DType::kString), clips));
             self = std::move(changed);
           })
      .def("make_constants",
           [](Model& self, const std::vector<std::string>& names) {
             MakeConstants(self.graph, names);
           })
      .def("remove_unused_inputs",
           [](Model& self) { RemoveUnusedInputs(self.graph); })
      .def("complete_batch_norms",
           [](Model& self) { CompleteBatchNorms(self); });
}

nb::tuple InDialect(const Model& model, bool training, bool strided_groups,
                    bool quirks) {
  Check(CheckNoSeeds(model.graph));
  Model copy = model;
  const std::vector<std::string> statistics =
      ToPopartDialect(copy, {training, strided_groups, quirks});
  return nb::make_tuple(std::move(copy), statistics);
}

}  // namespace

void BindModelEditing(nb::module_& module) {
  nb::borrow<nb::class_<Model>>(module.attr("Model"))
      .def("copy", [](const Model& self) { return self; })
      .def("tensor_names", TensorNames)
      .def("initializers", Initializers)
      .def("initializer", ReadInitializer)
      .def("set_initializer", SetInitializer)
      .def("replace_initializer", ReplaceInitializer)
      .def("make_input", MakeInput)
      .def("serialize",
           [](const Model& self) {
             const std::string bytes = Check(SerializeOnnx(self));
             return nb::bytes(bytes.data(), bytes.size());
           })
      .def("save",
           [](const Model& self, const nb::bytes& path) {
             Check(WriteOnnx(self, ToString(path)));
           })
      .def("opset", [](Model& self) { return self.opsets[""]; })
      .def("with_int8_weights",
           [](const Model& self) {
             return Unlocked([&] { return WithInt8Weights(Plugins(), self); });
           })
      .def("with_standard_input",
           [](const Model& self, const std::string& name, const Numbers& means,
              const Numbers& deviations) {
             return Check(StandardiseInput(self, name, {means, deviations}));
           })
      .def("with_rescaled_output",
           [](const Model& self, const std::string& name, const Numbers& means,
              const Numbers& deviations) {
             return Check(RescaleOutput(self, name, {means, deviations}));
           })
      .def("in_popart_dialect", InDialect);
  BindTransformations(nb::borrow<nb::class_<Model>>(module.attr("Model")));
  module.attr("LEAST_INT8_OPSET") = kLeastInt8Opset;
}

}  // namespace benday::python
