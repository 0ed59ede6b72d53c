// Builds a Model, or extends one.
//
//   ModelBuilder b(/*opset=*/17);
//   std::string x = b.AddInput("x", DType::kF32, {{.symbol = "batch"}, {4}});
//   std::string w = b.AddInitializer("w", weights);
//   b.AddOutput({.name = b.Op("Relu", {b.Op("MatMul", {x, w})})});
//   ABSL_ASSIGN_OR_RETURN(Model model, std::move(b).Build());

#ifndef BENDAY_CORE_MODEL_MODEL_BUILDER_H_
#define BENDAY_CORE_MODEL_MODEL_BUILDER_H_

#include <cstdint>
#include <functional>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "core/base/attributes.h"
#include "core/base/status.h"
#include "core/base/tensor.h"
#include "core/model/model.h"

namespace benday {

// Tensors are named by strings. A name that is asked for and already taken gets
// the first free suffix "/1", "/2" and so on, so use the name that is returned.
// Types and shapes are checked when the model is imported.
class ModelBuilder {
 public:
  explicit ModelBuilder(int64_t opset);
  explicit ModelBuilder(Model model);

  const Model& model() const { return model_; }

  // The version of ONNX's own domain, which decides the form of some ops.
  int64_t opset() const;

  std::string AddInput(ValueInfo info);
  std::string AddInput(std::string name, DType dtype, std::vector<Dim> shape);
  std::string AddInitializer(std::string_view name, Tensor tensor);
  void AddOutput(ValueInfo info);

  // Adds `node`, and returns the names that its outputs were given. A domain
  // that the model does not have yet is added at version 1.
  std::vector<std::string> AddNode(ModelNode node);

  // An op of ONNX's own with one output, which is named after it.
  std::string Op(std::string_view op_type, std::vector<std::string> inputs,
                 Attributes attrs = {});

  // A Constant node: unlike an initializer, it is never trained.
  std::string Constant(Tensor tensor);

  // Fails as SortAndCheck() does.
  absl::StatusOr<Model> Build() &&;

 private:
  void ReserveNames(const ModelGraph& graph);
  std::string Claim(std::string_view wanted);

  Model model_;
  std::set<std::string, std::less<>> taken_;
  std::map<std::string, int, std::less<>> last_suffix_;
};

// Replaces each subgraph of the nodes of `graph` with a copy that `change` has
// been given. Other models may share the originals.
void ChangeSubgraphs(ModelGraph& graph,
                     const std::function<void(ModelGraph&)>& change);

// Removes the nodes and initializers that no output of `graph` depends on, and
// what is declared about them. Inputs that a caller gives stay.
void RemoveUnused(ModelGraph& graph);

}  // namespace benday

#endif  // BENDAY_CORE_MODEL_MODEL_BUILDER_H_
