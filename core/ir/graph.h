// The IR: a list of nodes in SSA form over statically shaped values.
//
// A value is a parameter of the graph, a constant or an output of a node. Nodes
// are pure, and are kept in an order in which they can run. State is explicit:
// a variable enters as a parameter and leaves as a result tied to it. A node
// may own regions, which are graphs that see nothing but their parameters.
//
// Create nodes with a Builder, which checks them. Graphs are not thread-safe.

#ifndef BENDAY_CORE_IR_GRAPH_H_
#define BENDAY_CORE_IR_GRAPH_H_

#include <cstdint>
#include <deque>
#include <initializer_list>
#include <list>
#include <map>
#include <memory>
#include <memory_resource>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/types/span.h"
#include "core/base/attributes.h"
#include "core/base/tensor.h"
#include "core/base/tensor_type.h"
#include "core/ir/variable.h"

namespace benday {

class Graph;
class Node;
struct OpDef;

// Input `index` of `user` or, if `user` is null, result `index` of the graph.
struct Use {
  Node* user;
  int index;

  bool operator==(const Use&) const = default;
};

enum class ValueKind : uint8_t { kInput, kVariable, kConstant, kOutput };

// A handle, valid until its graph goes or is compacted, as it may be between
// passes. A null value stands for an absent
// optional input or for the result of a failed Builder call. It reads as an f32
// scalar, so that a formula can run on to its end after an error.
class Value {
 public:
  Value() = default;

  explicit operator bool() const { return data_ != nullptr; }
  bool operator==(const Value&) const = default;

  const TensorType& type() const { return data().type; }
  DType dtype() const { return type().dtype; }
  const Shape& shape() const { return type().shape; }
  int rank() const { return type().rank(); }
  int64_t size() const { return type().size(); }

  // A negative axis counts from the end. One out of range has size 1.
  int64_t dim(int64_t axis) const;

  ValueKind kind() const { return data().kind; }
  bool is_parameter() const { return kind() <= ValueKind::kVariable; }
  const Graph* graph() const { return data().graph; }

  // Below graph()->value_count(), for indexing side tables.
  int id() const { return data().id; }

  // The position among the graph's parameters or the producer's outputs.
  int index() const { return data().index; }

  const std::string& name() const { return data().name; }  // Of a parameter.
  Node* producer() const { return data().producer; }       // Or null.
  const Tensor* constant() const;                          // Or null.
  const VariableInfo* variable() const { return data().variable; }  // Or null.
  bool is(VariableKind kind) const {
    return variable() != nullptr && variable()->kind == kind;
  }

  // The element of a constant that has only one.
  std::optional<double> scalar() const;

  absl::Span<const Use> uses() const { return data().uses; }
  bool has_one_use() const { return uses().size() == 1; }

 private:
  friend class Graph;

  struct Data {
    ValueKind kind = ValueKind::kOutput;
    TensorType type;
    const Graph* graph = nullptr;
    int id = -1;
    int index = 0;
    Node* producer = nullptr;
    std::string name;
    Tensor constant;
    const VariableInfo* variable = nullptr;
    std::vector<Use> uses;
  };

  explicit Value(Data* data) : data_(data) {}
  const Data& data() const { return data_ != nullptr ? *data_ : Null(); }
  static const Data& Null();

  Data* data_ = nullptr;
};

// A list of values. One value converts to it, so that a rule for an op with one
// output can simply return a Value.
class Values : public std::vector<Value> {
 public:
  using std::vector<Value>::vector;
  Values(Value value) { push_back(value); }  // NOLINT(*-explicit-*)
  explicit Values(absl::Span<const Value> values)
      : std::vector<Value>(values.begin(), values.end()) {}

  // Null past the end.
  Value Get(size_t index) const {
    return index < size() ? (*this)[index] : Value();
  }
};

// Where and when a node runs. Each field is -1 unless a pass has set it.
struct Placement {
  int device = -1;
  int period = -1;  // Nodes of different periods run at different times.

  bool operator==(const Placement&) const = default;
};

// The part of a training step that a node belongs to.
enum class Role : uint8_t {
  kForward,
  kRecompute,  // Repeats a forward node for the backward pass.
  kBackward,
  kAccumulate,  // Adds a micro-batch's gradient to the sum.
  kUpdate,
};

inline constexpr std::string_view kRoleNames[] = {
    "forward", "recompute", "backward", "accumulate", "update"};

// What every node that is derived from another inherits from it.
struct Origin {
  std::string source;  // Names the model's node, for messages and reports.
  Placement placement;
  Role role = Role::kForward;

  // The first output of that node or, after the backward pass, the weight.
  std::string tensor;
  Attributes notes;           // What the model asks of passes.
  const OpDef* op = nullptr;  // Of the model's node, if there is one.

  bool operator==(const Origin&) const = default;
};

// Shared, so that many calls can have one callee.
using Region = std::shared_ptr<Graph>;

// One application of an op.
class Node {
 public:
  // A node outside any graph, which has no outputs yet.
  Node(const OpDef& def, Values inputs, Attributes attrs,
       std::vector<Region> regions, Origin origin);

  const OpDef& def() const { return *def_; }
  std::string_view op() const;
  bool is(std::string_view key) const { return op() == key; }

  const Values& inputs() const { return inputs_; }
  const Values& outputs() const { return outputs_; }
  int input_count() const { return static_cast<int>(inputs_.size()); }
  int output_count() const { return static_cast<int>(outputs_.size()); }

  // Null if there is no such input or output.
  Value input(int index = 0) const { return inputs_.Get(index); }
  Value output(int index = 0) const { return outputs_.Get(index); }

  const Attributes& attrs() const { return attrs_; }
  const std::vector<Region>& regions() const { return regions_; }
  const Origin& origin() const { return origin_; }

  // The producer of an input, if it is an `op` with this node's placement.
  // Patterns match through this, and so never fuse across placements.
  const Node* ProducerOf(int input, std::string_view op) const;

  // Below the graph's node_count(), for indexing side tables.
  int id() const { return id_; }

  // Neighbours in the graph's order, or null.
  Node* next() const { return next_; }
  Node* previous() const { return previous_; }

  // An erased node stays readable, but is no longer part of the graph.
  bool erased() const { return erased_; }

  // Whether a Builder has checked it on inputs of the types that it has now.
  bool is_checked() const { return is_checked_; }

 private:
  friend class Builder;
  friend class Graph;

  const OpDef* def_;
  Values inputs_;
  Values outputs_;
  Attributes attrs_;
  std::vector<Region> regions_;
  Origin origin_;
  int id_ = -1;
  Node* next_ = nullptr;
  Node* previous_ = nullptr;
  bool erased_ = false;
  bool is_checked_ = false;
};

struct Result {
  Value value;
  std::string name;

  // The parameter that takes this value when the graph has run, or null.
  Value tied_to;
  std::string gradient_of;  // The weight, if it is the whole step's gradient.
};

class Graph {
 public:
  Graph() = default;
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;

  const Values& parameters() const { return parameters_; }
  const std::vector<Result>& results() const { return results_; }
  Value FindParameter(std::string_view name) const;  // Or null.
  Value FindResult(std::string_view name) const;     // Likewise, by search.

  Node* first_node() const { return first_; }
  Node* last_node() const { return last_; }

  // The nodes in order. A snapshot, so the graph may change during a loop.
  std::vector<Node*> nodes() const;

  // False only if no node owns a region.
  bool may_have_regions() const { return had_regions_; }

  // Bounds on id(), which erased values and nodes keep.
  int value_count() const { return static_cast<int>(storage_->values.size()); }
  int node_count() const { return static_cast<int>(storage_->nodes.size()); }

  // Roughly its memory, with its regions and all that has been erased. It skips
  // the regions and the elements whose addresses are in `counted`, and adds the
  // others' to that.
  int64_t HeldBytes(std::set<const void*>& counted) const;

  Value AddParameter(std::string name, TensorType type);  // An input.
  Value AddVariable(std::string name, TensorType type, VariableInfo info = {});
  // With the name and the kind of another graph's parameter.
  Value AddParameterLike(Value parameter, TensorType type);
  void SetVariable(Value variable, VariableInfo info);

  // Returns a parameter of `type` that takes the place, the name and the tied
  // result of `parameter`. The caller must replace the uses of the old one.
  Value ReplaceParameter(Value parameter, TensorType type);

  // Equal small tensors give the same value; large ones only if they share
  // their elements, so that no weight is ever read here.
  Value AddConstant(const Tensor& tensor);

  // Puts `node` in front of `before`, or last if that is null.
  Node* AddNode(Node node, absl::Span<const TensorType> output_types,
                Node* before = nullptr);

  void AddResult(Result result);
  void SetResults(std::vector<Result> results);

  void SetInput(Node* node, int index, Value value);
  void SetOrigin(Node* node, Origin origin);
  void ReplaceAllUses(Value old_value, Value new_value);

  // Erases `node` if nothing uses it, and then any producer that this leaves
  // unused. Returns whether it erased anything.
  bool EraseIfUnused(Node* node);

  // Does so for every node, but not inside regions.
  bool EraseUnused();

  // `order` must hold each node of the graph once.
  void Reorder(absl::Span<Node* const> order);

  // Frees what has been erased, if that is a large share, and lays the rest out
  // in its order. No Value, Node* or id from before stays valid.
  void Compact();

 private:
  // Passes mostly go in the order of creation, which this keeps in memory.
  struct Storage {
    std::pmr::monotonic_buffer_resource value_memory;
    std::pmr::monotonic_buffer_resource node_memory;
    std::pmr::deque<Value::Data> values{&value_memory};
    std::pmr::deque<Node> nodes{&node_memory};
  };

  Value NewValue(ValueKind kind, TensorType type);
  void Link(Node* node, Node* before);
  void Unlink(Node* node);
  static void DropUse(Value value, Use use);

  std::unique_ptr<Storage> storage_ = std::make_unique<Storage>();
  int erased_count_ = 0;
  int placeholder_count_ = 0;
  bool had_regions_ = false;
  Node* first_ = nullptr;
  Node* last_ = nullptr;
  Values parameters_;
  std::list<VariableInfo> variables_;
  std::vector<Result> results_;
  std::map<std::string, Value, std::less<>> parameters_by_name_;
  std::map<std::string, Value> constants_;
};

}  // namespace benday

#endif  // BENDAY_CORE_IR_GRAPH_H_
