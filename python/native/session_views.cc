// Read-only views of a model's nodes and of the IR, as plain Python data.

#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <memory>
#include <string>
#include <type_traits>
#include <variant>
#include <vector>

#include "core/ir/graph.h"
#include "python/native/attributes.h"
#include "python/native/bindings.h"

namespace benday::python {
namespace {

nb::list ToTexts(const std::vector<std::string>& texts) {
  nb::list list;
  for (const std::string& text : texts) list.append(ToText(text));
  return list;
}

// Leaves out tensors and graphs.
void AddModelNode(const ModelNode& node, nb::list& list) {
  for (const ModelGraph* subgraph : node.Subgraphs()) {
    for (const ModelNode& inner : subgraph->nodes) AddModelNode(inner, list);
  }
  list.append(nb::make_tuple(ToText(node.op_type), ToText(node.name),
                             ToTexts(node.inputs), ToTexts(node.outputs),
                             ToPlain(node.attrs)));
}

nb::list NeededNodes(const Model& model,
                     const std::vector<std::string>& tensors) {
  const std::vector<bool> needed = model.graph.NodesNeededFor(tensors);
  nb::list list;
  for (size_t i = 0; i < needed.size(); ++i) {
    if (needed[i]) AddModelNode(model.graph.nodes[i], list);
  }
  return list;
}

nb::tuple ViewOf(Value value) {
  return nb::make_tuple(value.id(), ToText(value.name()),
                        ToText(LongDTypeName(value.dtype())), value.shape(),
                        value.constant() != nullptr, !value.uses().empty());
}

nb::list ViewOf(const Values& values) {
  nb::list list;
  for (Value value : values) list.append(ViewOf(value));
  return list;
}

nb::list Results(const Graph& graph) {
  nb::list list;
  for (const Result& result : graph.results()) {
    list.append(nb::make_tuple(ViewOf(result.value), ToText(result.name),
                               ToText(result.tied_to.name())));
  }
  return list;
}

nb::list Nodes(const Graph& graph) {
  nb::list list;
  for (const Node* node : graph.nodes()) {
    const Origin& origin = node->origin();
    const auto [device, period] = origin.placement;
    list.append(nb::make_tuple(
        ToText(node->op()), ViewOf(node->inputs()), ViewOf(node->outputs()),
        ToPlain(node->attrs()), node->regions(),
        ToText(kRoleNames[static_cast<int>(origin.role)]),
        ToText(origin.tensor), nb::make_tuple(device, period)));
  }
  return list;
}

}  // namespace

void BindGraphViews(nb::module_& module) {
  module.def("graph_name",
             [](const Model& model) { return ToText(model.graph.name); });
  module.def("needed_nodes", NeededNodes);
  module.def("outputs_of_op", [](const Model& model, const std::string& key) {
    std::vector<std::string> outputs;
    for (const ModelNode& node : model.graph.nodes) {
      if (node.OpKey() != key) continue;
      outputs.insert(outputs.end(), node.outputs.begin(), node.outputs.end());
    }
    return ToTexts(outputs);
  });
  module.def("needed_inputs",
             [](const Model& model, const std::vector<std::string>& tensors) {
               return ToTexts(model.graph.InputsNeededFor(tensors));
             });
  nb::class_<Graph>(module, "Graph")
      .def("parameters",
           [](const Graph& self) { return ViewOf(self.parameters()); })
      .def("results", Results)
      .def("nodes", Nodes);
}

}  // namespace benday::python
