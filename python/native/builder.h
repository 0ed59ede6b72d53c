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
  bool quirks = false;  // Whether Nll ignores labels beyond the last class.
};

// Marks a Scan that the builder has added. One from a file has ONNX's meaning.
inline constexpr char kBuiltScan[] = "__keeps_scanned_axes";

// The types that PopART's files list in ONNX's layout.
inline bool IsListedByPopart(DType dtype) {
  return dtype == DType::kF32 || dtype == DType::kI32 || dtype == DType::kI64;
}

// Rewrites `model` so that importing it gives what PopART would compute. Every
// tensor keeps its name. Returns the initializers that nodes assign to.
std::vector<std::string> ToPopartDialect(Model& model, const Dialect& dialect);

// Fails if a node has a seed of its own, which PopART refuses.
absl::Status CheckNoSeeds(const ModelGraph& graph);

// PopART lists what a branch or body reads from around it among its inputs.
// This removes those that `node` has no argument for.
void DropCapturedInputs(
    ModelNode& node, const std::function<bool(const std::string&)>& is_outer);

// Adds to the class Model, which must be bound already.
void BindModelEditing(nanobind::module_& module);
void BindModelStorage(nanobind::module_& module);
void BindSchemas(nanobind::module_& module);

}  // namespace benday::python

#endif  // BENDAY_PYTHON_NATIVE_BUILDER_H_
