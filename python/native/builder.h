// The parts of the extension that popart.Builder and its models are made of.

#ifndef BENDAY_PYTHON_NATIVE_BUILDER_H_
#define BENDAY_PYTHON_NATIVE_BUILDER_H_

#include <nanobind/nanobind.h>

#include <functional>
#include <string>
#include <vector>

#include "core/model/model.h"

namespace benday::python {

struct Dialect {
  bool training = false;
  bool strided_groups = false;  // Of ai.graphcore's GroupNormalization.
};

// Rewrites `model` so that importing it gives what PopART would compute. Every
// tensor keeps its name. Returns the initializers that are running statistics.
std::vector<std::string> ToPopartDialect(Model& model, const Dialect& dialect);

// Fails if a node has a seed of its own, which PopART refuses.
absl::Status CheckNoSeeds(const ModelGraph& graph);

// PopART lists what a branch or body reads from around it among its inputs.
// This removes those that `node` has no argument for.
void DropCapturedInputs(
    ModelNode& node, const std::function<bool(const std::string&)>& is_outer);

// Adds to the class Model, which must be bound already.
void BindModelEditing(nanobind::module_& module);
void BindSchemas(nanobind::module_& module);

}  // namespace benday::python

#endif  // BENDAY_PYTHON_NATIVE_BUILDER_H_
