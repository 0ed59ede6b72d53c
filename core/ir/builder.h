// Adds checked nodes to a graph.

#ifndef BENDAY_CORE_IR_BUILDER_H_
#define BENDAY_CORE_IR_BUILDER_H_

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string_view>
#include <utility>
#include <vector>

#include "core/base/attributes.h"
#include "core/base/status.h"
#include "core/base/tensor.h"
#include "core/ir/graph.h"
#include "core/ir/op.h"

namespace benday {

class Registry;

// The tag of the error for a value that Builder::Evaluate() cannot know.
inline constexpr char kUnknownValueTag[] = "unknown value";

// What a macro can ask of the import that is expanding it.
class ImportContext {
 public:
  virtual ~ImportContext() = default;

  // The elements of a frozen weight, or of a graph input. The program then
  // holds only for them.
  virtual absl::StatusOr<Tensor> Specialize(Value input) = 0;

  // Whether Measure() may be called.
  virtual bool CanMeasure() const = 0;

  // Runs as much of the model as `value` needs, on the data at hand, and
  // returns its elements. The program then holds only for data that gives the
  // same. `kept` is computed along with it, so that later measurements can go
  // on from there.
  virtual absl::StatusOr<Tensor> Measure(Value value, const Values& kept) = 0;

  // The session's variable of this name, or null.
  virtual Value Variable(std::string_view name) = 0;

  // Makes a training step store `value` in `variable`. Does nothing in other
  // programs, or if `variable` is not one.
  virtual void Assign(Value variable, Value value) = 0;

  // How many replicas will run the program.
  virtual int replicas() const = 0;

  // Emits a subgraph of the node being imported, and returns its outputs.
  virtual Values Inline(Builder& b, const ModelGraph& graph,
                        const Values& arguments) = 0;
};

// A builder keeps its first error, and from then on returns null values, so a
// rule can be written as a formula and checked once:
//
//   Builder b(registry, graph);
//   Value y = b.Emit("exp", {b.Emit("neg", {x})});
//   ABSL_RETURN_IF_ERROR(b.status());
class Builder {
 public:
  // A finished region, and the outer values that its last parameters stand for.
  struct Closure {
    Region region;
    Values captures;
  };

  // Nodes go to the end of `graph`. All arguments must outlive the builder.
  Builder(const Registry& registry, Graph& graph,
          ImportContext* context = nullptr)
      : registry_(registry), graph_(graph), context_(context) {}

  Builder(const Builder&) = delete;
  Builder& operator=(const Builder&) = delete;

  const Registry& registry() const { return registry_; }
  Graph& graph() const { return graph_; }
  ImportContext* context() const { return context_; }  // Null after import.

  bool ok() const { return status_.ok(); }
  const absl::Status& status() const { return status_; }

  // Records an error, prefixed by the current origin's source, and returns
  // null. The second form joins its parts as absl::StrCat does.
  Value FailWith(const absl::Status& error);
  template <typename... Parts>
  Value Fail(const Parts&... parts) {
    return FailWith(Invalid(parts...));
  }

  // New nodes go in front of `node`, or to the end if it is null.
  void InsertBefore(Node* node) { before_ = node; }

  // From now on, an op on scalars that follows from parameters and constants
  // alone is emitted once for each placement, at the start of the graph. This
  // keeps a formula that is repeated for each weight from swelling the graph.
  // No such node may be erased or moved while the builder is in use.
  void ShareScalars() { shares_scalars_ = true; }

  const Origin& origin() const { return origin_; }
  void set_origin(const Origin& origin) { origin_ = origin; }
  void set_origin(Origin&& origin) { origin_ = std::move(origin); }

  // Adds a node, or expands a macro. EmitAll() returns every output, or none
  // after an error; Emit() returns the first.
  Values EmitAll(std::string_view op, Values inputs, Attributes attrs = {},
                 std::vector<Region> regions = {});
  Value Emit(std::string_view op, Values inputs, Attributes attrs = {});

  // A node like `node` on other inputs.
  Values Clone(const Node& node, Values inputs);

  // Emits the nodes of `region` on `arguments`, and returns its results.
  Values Inline(const Graph& region, const Values& arguments);

  Value Constant(const Tensor& tensor);

  // Builds a region whose first parameters have the given types. `body` gets a
  // builder for it and those parameters, and returns the results. It may use
  // this builder's values, which become further parameters.
  Closure BuildRegion(
      const Types& parameters,
      const std::function<Values(Builder&, const Values&)>& body);

  // As BuildRegion(), but an error is returned and leaves this builder alone.
  absl::StatusOr<Closure> TryRegion(
      const Types& parameters,
      const std::function<Values(Builder&, const Values&)>& body);

  // Computes a value now, for one that decides a shape. During import this may
  // specialise the program on a small input, or measure the value: see
  // ImportContext. Fails, with `what` in the message, if it cannot be known, as
  // inside a region that it changes in.
  std::optional<Tensor> Evaluate(Value value, std::string_view what,
                                 const Values& kept = {});

  // As Evaluate(), but only for what depends on constants alone or, during
  // import, on frozen weights. It is no error if `value` does not.
  std::optional<Tensor> EvaluateIfConstant(Value value);

 private:
  Value Capture(Value value);
  bool IsShared(const Node& node) const;
  const Node* FindShared(const Node& node) const;
  Node* AddShared(Node node, const Types& types);
  bool ShouldMeasure(Value value) const;
  absl::StatusOr<Tensor> Compute(Value value, bool specialize,
                                 const Values& kept = {});
  absl::StatusOr<Tensor> ComputeLeaf(Value value, bool specialize);
  absl::StatusOr<std::vector<Tensor>> ComputeByDecomposing(
      const Node& node, const std::vector<Tensor>& inputs) const;

  const Registry& registry_;
  Graph& graph_;
  ImportContext* context_;
  absl::Status status_;
  Node* before_ = nullptr;
  Origin origin_;

  bool shares_scalars_ = false;
  Node* last_shared_ = nullptr;
  std::set<const Node*> shared_;

  // For the builder of a region.
  Builder* parent_ = nullptr;
  int first_capture_ = 0;
  Values captures_;

  std::map<int, Tensor> computed_;  // By value id.
};

}  // namespace benday

#endif  // BENDAY_CORE_IR_BUILDER_H_
