// What a plugin says about an op. Ops are data: there is one Node class.

#ifndef BENDAY_CORE_IR_OP_H_
#define BENDAY_CORE_IR_OP_H_

#include <cstdint>
#include <functional>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/base/status.h"
#include "core/base/tensor_type.h"
#include "core/ir/graph.h"

namespace benday {

class Builder;

using Types = std::vector<TensorType>;

// What a gradient rule is given besides its node.
struct Cotangents {
  // The gradient of the loss by each output; null where it is zero, which is
  // never the case for all of them.
  Values dy;

  // For each input, whether its gradient is read. Only a rule whose unread work
  // dead-code removal cannot find needs to look.
  std::vector<bool> wanted;
};

struct Arity {
  int min = 1;
  int max = min;
};
inline constexpr int kVariadic = std::numeric_limits<int>::max();

// What an op has an input for. The choice of the weights to train goes by this.
enum class InputRole : uint8_t {
  kData,       // Nothing in particular, but it has a gradient.
  kSetting,    // Has none: a shape, an index, a bound, a mask.
  kStatistic,  // A running mean or variance.
  kWeight,     // Is learned, whatever its name and its values are.
  // These mostly are. Values or a name may still show that one was designed.
  kMatrix,
  kFilter,
  kTable,
  kScale,
  kBias,
  kSlope,
  // What is stored for these never trains.
  kCodes,      // Quantised values. Computed ones pass a gradient on.
  kCodeScale,  // Their scale or zero point.
};

// How much a node computes for each element of its outputs.
enum class Effort : uint8_t {
  kOnePass,
  kFewPasses,  // As a norm or a pool does.
  kProduct,    // A long sum of products.
};

// An op is one of three things, by the rules that it has:
//
//   primitive  `infer`                Backends have kernels for it.
//   composite  `infer`, `decompose`   A backend may keep it whole.
//   macro      `decompose`            Expanded at once, so never in a graph.
//
// ONNX's ops are macros. Only a macro may have null (absent) inputs, and only
// after its first `inputs.min`.
//
// Rules that take a Builder report errors through it (Builder::Fail).
struct OpDef {
  // Lower case for an IR op ("matmul"); "DOMAIN.OpType" for an op that models
  // use, with "onnx" as the default domain ("onnx.MatMul").
  std::string key;

  Arity inputs;

  // Every attribute that the op accepts, as "axis:int perm:ints?", where the
  // kinds are those of AttributeKindName() and "?" marks an optional one. Or
  // "*" alone, for an op that takes any and checks them itself.
  std::string attributes;

  // The output types, or what is wrong with the inputs or attributes.
  std::function<absl::StatusOr<Types>(const Node&)> infer;

  // Computes the outputs with other ops.
  std::function<Values(Builder&, const Node&)> decompose;

  // The gradient of the loss by each input: null or missing where it is zero,
  // and in the broadcast shape where the op broadcasts. A composite without
  // this rule is differentiated through its decomposition.
  std::function<Values(Builder&, const Node&, const Cotangents&)> gradient;

  // If the only output is a run of the first input's bytes: where it starts.
  std::function<std::optional<int64_t>(const Node&)> view;

  // Whether `output` may be given the memory of `input`, if the two have the
  // same number of elements and bytes. Kernels must work either way.
  std::function<bool(const Node&, int output, int input)> may_overwrite;

  // The roles of its first inputs. Any further ones are settings. Without this
  // list, all are data.
  std::optional<std::vector<InputRole>> roles;

  // The traits from here to `effort` let passes treat an op like those that
  // they know. An op need state none, but each that it states must be true.

  // Each output element depends only on the input elements that broadcast to
  // its position. Implies that any output may overwrite any input.
  bool elementwise = false;

  // Each row of the first input, along its last axis, gives that row of every
  // output. The other inputs are the same for all rows.
  bool rowwise = false;

  // Likewise for each example: each position on the first axis.
  bool per_example = false;

  // Combines the first input along the attribute "axes", and keeps its rank.
  bool reduces = false;

  // Its outputs hold only zeros and elements of its inputs, perhaps negated. So
  // it never rounds.
  bool exact = false;

  // Whether its inputs and outputs may be strings. A macro's always may.
  bool takes_strings = false;

  // Its outputs are the first input's elements or some of them, in an
  // arrangement or a type that does not depend on data. A weight stays one.
  bool rearranges = false;

  // Divides by a statistic of its first input.
  bool normalizes = false;

  Effort effort = Effort::kOnePass;

  // Whether running it can fail on data. Such a node runs even if it is a view,
  // and before the step's first write to a variable.
  bool can_fail = false;

  // Whether the replicas compute it together. Its kernel then runs once, with
  // the operands of each replica in turn.
  bool collective = false;

  // For an op that is known and cannot run: what to do instead. It then needs
  // no rule, and counts as unsupported.
  std::string refusal;

  bool is_macro() const { return infer == nullptr; }

  InputRole RoleOf(size_t input) const {
    if (!roles) return InputRole::kData;
    return input < roles->size() ? (*roles)[input] : InputRole::kSetting;
  }
};

// Attributes that import adds to the nodes of a model, and that every macro
// therefore accepts: the version of the op's domain, how many outputs the node
// lists, and a number that is unique to the node.
inline constexpr char kOpsetAttribute[] = "opset";
inline constexpr char kOutputCountAttribute[] = "output_count";
inline constexpr char kNodeIndexAttribute[] = "node_index";

// The macro that import asks the plugins for when a variable is kept in another
// element type than the model's: convert(x) to="f16" shape=[..].
inline constexpr char kConvertOp[] = "convert";

// The op that it asks for to keep a tensor apart from the value that it equals:
// mark(x) watched="name", where the attribute is optional.
inline constexpr char kMarkOp[] = "mark";

// The op that stands for what a model has besides tensors, and that rules take
// apart as it is imported: container(x...) kind="sequence". The other kinds are
// "maps", of keys [K] and rows of values [N,K], and "nothing", which is an
// optional without a value.
inline constexpr char kContainerOp[] = "container";
inline constexpr char kSequenceKind[] = "sequence";
inline constexpr char kMapsKind[] = "maps";
inline constexpr char kNothingKind[] = "nothing";

// Empty for a tensor.
std::string ContainerKindOf(Value value);

// Checks a node's inputs and attributes against its definition.
absl::Status CheckSignature(const Node& node);

// The kind that `def` declares for an attribute, if it has one of that name.
std::optional<AttributeKind> DeclaredKind(const OpDef& def,
                                          std::string_view attribute);

// Checks that `def` has a key, a rule and a well-formed attribute list.
absl::Status CheckDefinition(const OpDef& def);

}  // namespace benday

#endif  // BENDAY_CORE_IR_OP_H_
