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
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "core/base/attributes.h"
#include "core/base/status.h"
#include "core/base/tensor.h"
#include "core/model/model.h"

namespace benday {

class Registry;

// How a ModelBuilder finds the types of a node's outputs.
struct TypeRules {
  const Registry* registry = nullptr;

  // Rewrites a model of that one node first, for a dialect of ONNX. Optional.
  std::function<void(Model&)> adapt;
};

// What is known about a tensor while its model is being built.
struct KnownTensor {
  ValueInfo info;
  std::optional<Tensor> value;  // If it is small and constant.
};

// Tensors are named by strings. A name that is asked for gets the scope's
// prefix and then, if it is taken, the first free suffix "/1", "/2" and so on,
// so use the name that is returned.
//
// Types and shapes are checked when the model is imported or, after
// InferTypes(), as each node is added.
class ModelBuilder {
 public:
  // What applies to all that is added.
  struct Scope {
    std::string prefix;  // Of names, such as "Layer0/Attention/".
    Attributes attrs;    // For each node, such as notes for passes.
  };

  explicit ModelBuilder(int64_t opset);
  explicit ModelBuilder(Model model);

  // A builder of a subgraph, with a scope of its own. It shares this builder's
  // names and opsets and sees its tensors, so this one must stay where it is.
  ModelBuilder Child();

  const Model& model() const { return model_; }
  Scope& scope() { return scope_; }

  // The version of ONNX's own domain, which decides the form of some ops.
  int64_t opset() const;
  const std::map<std::string, int64_t, std::less<>>& opsets() const;
  void SetOpset(const std::string& domain, int64_t version);

  // Lists each initializer that is added from now on as an input too.
  void ListInitializers() { lists_initializers_ = true; }

  void SetGraphName(std::string name);
  void SetMetadata(const std::string& key, std::string value);

  // Covers the nodes that are there already, without refusing any.
  void InferTypes(TypeRules rules);

  // Null unless this graph or one around it has the tensor.
  const KnownTensor* Find(std::string_view tensor) const;
  bool IsInitializer(std::string_view tensor) const;

  // The node of this graph that computes `tensor`, or null. Changing its
  // attributes does not change the types that are known.
  const ModelNode* FindProducer(std::string_view tensor) const;
  Attributes* ProducerAttributes(std::string_view tensor);

  std::string AddInput(ValueInfo info);
  std::string AddInput(std::string name, DType dtype, std::vector<Dim> shape);
  std::string AddInitializer(std::string_view name, Tensor tensor,
                             bool is_listed = false);

  // An input of a subgraph with the name and type of a tensor around it.
  absl::Status AddOuterInput(std::string_view tensor);

  // Without a type, it gets the one that is known.
  void AddOutput(ValueInfo info);

  // Adds `node`, and returns the names that its outputs were given. A domain
  // that the model does not have yet is added at version 1. If type inference
  // refuses the node, the first form adds nothing, and the second leaves the
  // error for Build().
  absl::StatusOr<std::vector<std::string>> TryAddNode(ModelNode node);
  std::vector<std::string> AddNode(ModelNode node);

  // An op of ONNX's own with one output, which is named after it.
  std::string Op(std::string_view op_type, std::vector<std::string> inputs,
                 Attributes attrs = {});

  // A Constant node: unlike an initializer, it is never trained.
  std::string Constant(Tensor tensor);

  // Fails as AddNode() or SortAndCheck() does.
  absl::StatusOr<Model> Build() &&;

 private:
  struct Entry {
    KnownTensor known;
    int producer = -1;
    bool is_initializer = false;
  };

  ModelBuilder& Root();
  const ModelBuilder& Root() const;
  const Entry* FindEntry(std::string_view tensor) const;
  void ReserveNames(const ModelGraph& graph);
  std::string Claim(std::string_view wanted);
  void Record(const Initializer& stored);
  void RecordOutputs(int producer, std::vector<KnownTensor> outputs);
  absl::StatusOr<std::vector<KnownTensor>> Infer(const ModelNode& node) const;

  Model model_;
  Scope scope_;
  TypeRules rules_;
  absl::Status status_;
  bool lists_initializers_ = false;
  ModelBuilder* parent_ = nullptr;
  std::map<std::string, Entry, std::less<>> tensors_;

  // Only the root's are used.
  std::set<std::string, std::less<>> taken_;
  std::map<std::string, int, std::less<>> last_suffix_;
};

// The outputs of the only node of `model`, whose other tensors are declared as
// inputs or are small initializers. What cannot be known is left open. Fails
// for a fault in shapes or attributes; wrong element types are left for import.
absl::StatusOr<std::vector<KnownTensor>> InferNode(const TypeRules& rules,
                                                   Model model);

// The types that ONNX's own inference gives the outputs of such a model, which
// may have symbolic axes. `check_types` also checks the ops' type constraints.
absl::StatusOr<std::vector<ValueInfo>> InferByOnnx(const Model& model,
                                                   bool check_types);

// Whether ONNX defines an output of `node` as no tensor, such as a sequence.
bool GivesContainer(const ModelNode& node, int64_t opset);

// The most elements of a constant whose value type inference follows.
inline constexpr int64_t kMaxKnownElements = 1024;

// Replaces each subgraph of the nodes of `graph` with a copy that `change` has
// been given. Other models may share the originals.
void ChangeSubgraphs(ModelGraph& graph,
                     const std::function<void(ModelGraph&)>& change);

// Removes the nodes and initializers that no output of `graph` depends on, and
// what is declared about them. Inputs that a caller gives stay.
void RemoveUnused(ModelGraph& graph);

}  // namespace benday

#endif  // BENDAY_CORE_MODEL_MODEL_BUILDER_H_
