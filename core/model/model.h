// An ONNX model as plain data, with symbolic axes and no protobuf in sight.
//
// Copies are cheap, because they share the elements of their tensors. Fields
// named `unread` carry what Benday has no use for (documentation, annotations)
// from the file that was read to the one that is written.

#ifndef BENDAY_CORE_MODEL_MODEL_H_
#define BENDAY_CORE_MODEL_MODEL_H_

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/types/span.h"
#include "core/base/attributes.h"
#include "core/base/status.h"
#include "core/base/tensor.h"

namespace benday {

// An axis has a fixed size, or else (size -1) any, and then perhaps a name.
struct Dim {
  int64_t size = -1;
  std::string symbol;

  bool is_fixed() const { return size >= 0; }
};

// What a model declares about a tensor. What is absent may be anything.
struct ValueInfo {
  std::string name;
  std::optional<DType> dtype;
  std::optional<std::vector<Dim>> shape;
  std::string unread;

  // These have neither of the above, but the type of their tensors' elements.
  bool is_sequence = false;
  bool is_optional = false;
  std::optional<DType> contained_dtype;

  // Such as "float32[batch,3]".
  std::string TypeToString() const;
};

// Where PopART keeps a tensor's bytes: in a file whose path is absolute, or
// relative to the working directory.
struct ExternalPlace {
  std::string location;
  int64_t offset = 0;
};

struct Initializer {
  std::string name;
  Tensor tensor;
  std::string unread;

  // These two matter only with WriteOnnxOptions::keeps_storage. A file lists
  // elements as numbers, or else has their bytes.
  bool is_listed = false;
  std::optional<ExternalPlace> external;
};

struct ModelNode {
  std::string op_type;
  std::vector<std::string> inputs;   // An empty name is an absent input.
  std::vector<std::string> outputs;  // Likewise.
  Attributes attrs;
  std::string domain;  // Empty for ONNX's own.
  std::string name;
  std::string unread;
  bool is_listed = false;  // As for an initializer, of its attributes' tensors.

  // The key of its op in the registry, such as "onnx.Gemm".
  std::string OpKey() const;

  // For messages, such as "Gemm 'layer1'".
  std::string Describe() const;

  // Its inputs, and what its subgraphs use from outside themselves.
  std::vector<std::string> Reads() const;

  // Those that its attributes hold.
  std::vector<const ModelGraph*> Subgraphs() const;
};

struct ModelGraph {
  std::string name;
  std::vector<ValueInfo> inputs;  // Old exporters list initializers here too.
  std::vector<ValueInfo> outputs;
  std::vector<ValueInfo> value_infos;
  std::vector<Initializer> initializers;
  std::vector<ModelNode> nodes;  // Each after those that it reads from.
  std::string unread;

  // Null if there is none. Each is a linear search.
  const ValueInfo* FindInput(std::string_view tensor) const;
  const Initializer* FindInitializer(std::string_view tensor) const;
  const ModelNode* FindProducer(std::string_view tensor) const;

  // The inputs that are not initializers: those that a caller gives.
  std::vector<ValueInfo> RequiredInputs() const;

  // For each node, whether any of `tensors` depends on it.
  std::vector<bool> NodesNeededFor(absl::Span<const std::string> tensors) const;

  // The names of the RequiredInputs() that any of `tensors` depends on.
  std::vector<std::string> InputsNeededFor(
      absl::Span<const std::string> tensors) const;
};

using Metadata = std::map<std::string, std::string, std::less<>>;

struct Model {
  ModelGraph graph;
  int64_t ir_version = 8;
  std::map<std::string, int64_t, std::less<>> opsets;  // By domain.
  Metadata metadata;
  std::string unread;
};

// Sorts the nodes if they are out of order. Fails on a cycle, on a tensor that
// is defined twice or never, and on subgraphs that are nested too deeply.
absl::Status SortAndCheck(ModelGraph& graph);

}  // namespace benday

#endif  // BENDAY_CORE_MODEL_MODEL_H_
