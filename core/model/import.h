// Turns a Model into IR for one set of input shapes.

#ifndef BENDAY_CORE_MODEL_IMPORT_H_
#define BENDAY_CORE_MODEL_IMPORT_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "core/base/status.h"
#include "core/base/tensor.h"
#include "core/ir/graph.h"
#include "core/model/model.h"
#include "core/plugin/registry.h"

namespace benday {

struct Imported {
  std::unique_ptr<Graph> graph;

  // The inputs whose elements decided a shape, with a copy of them.
  TensorMap specialized;
};

// A kContainerOp goes in and out as several tensors: any one under the name
// that has its kind, and then its parts, from 0. An optional input may be left
// out, and one with a value is that value.
inline std::string ContainerName(std::string_view name, std::string_view kind) {
  return absl::StrCat(name, "[", kind, "]");
}
inline std::string PartName(std::string_view name, int64_t part) {
  return absl::StrCat(name, "[", part, "]");
}

struct ImportOptions {
  // Any tensors of the model. They become results under the same names, and
  // only what they depend on is imported.
  std::vector<std::string> outputs;

  // The initializers named here become variables, and the others constants. A
  // variable may have a wider type than its initializer, as an fp32 master of
  // an fp16 weight does, or be its Tensor::Packed(). May be null.
  const Variables* variables = nullptr;

  // Whether ops may store to variables, as for running statistics.
  bool assign = false;

  // Tensors whose readers all go through a kMarkOp that names them.
  std::vector<std::string> watched;

  int replicas = 1;  // 0 while a model is being built, and it is not known.

  // Lets shapes depend on data. A *stage* is the part of the model that gives
  // the next such shape. This must run it, and add its results to the inputs
  // of the import under their names, which later stages and the program read.
  // Stages whose results the inputs already have are skipped.
  std::function<absl::Status(Imported stage)> run_stage;

  // If so, the program computes again the floats that stages have computed.
  bool differentiated = false;
};

// A node's attributes whose names start with "__" become the notes of its
// Origin. One of them, "__opset", gives the node an opset of its own.
//
// `inputs` may be placeholders, unless their elements decide a shape. Those
// that the outputs do not need may be left out. A parameter has the element
// type that the model declares, which a given tensor must convert to within its
// kind: a float to a float, an integer or bool to an integer or bool.
absl::StatusOr<Imported> Import(const Registry& registry, const Model& model,
                                const TensorMap& inputs,
                                const ImportOptions& options);

// The ops that the registry lacks and that keep the model's outputs from being
// computed, sorted, such as "Det" or "com.microsoft.Attention".
std::vector<std::string> UnsupportedOps(const Registry& registry,
                                        const Model& model);

// Fails, naming them, if `outputs` need any such op. One in a subgraph passes
// if that never runs, or if the shapes or the settings that are given decide
// whether it does. Import() then refuses it for those with which it may.
absl::Status CheckOpsSupported(const Registry& registry, const Model& model,
                               const std::vector<std::string>& outputs);

}  // namespace benday

#endif  // BENDAY_CORE_MODEL_IMPORT_H_
