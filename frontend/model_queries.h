// Questions about a Model that several parts of the front end ask.

#ifndef BENDAY_FRONTEND_MODEL_QUERIES_H_
#define BENDAY_FRONTEND_MODEL_QUERIES_H_

#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/base/status.h"
#include "core/base/tensor.h"
#include "core/ir/variable.h"
#include "core/model/model.h"
#include "core/plugin/registry.h"

namespace benday {

using Words = std::initializer_list<std::string_view>;

bool IsOneOf(std::string_view word, Words words);

// Whether `node` is not null, and is one of these ops of ONNX's own.
bool IsOp(const ModelNode* node, Words op_types);

// Likewise for ONNX Runtime's own ops, and for those of ai.onnx.ml.
bool IsMicrosoftOp(const ModelNode* node, Words op_types);
bool IsMlOp(const ModelNode* node, Words op_types);

// What a ZipMap reads, if it gives `output`. Otherwise `output`.
std::string ScoresBehind(const ModelGraph& graph, const std::string& output);

// Whether `name` is `pattern`, or matches it as a glob.
bool MatchesPattern(const std::string& name, const std::string& pattern);

// The first few names, quoted, for a message.
std::string ListNames(const std::vector<std::string>& names);

std::vector<std::string> NamesOf(const std::vector<ValueInfo>& values);

bool HasTensor(const ModelGraph& graph, std::string_view name);

// Follows first inputs back from `tensor`, for as long as one of `op_types`
// produces it.
std::string TraceBack(const ModelGraph& graph, std::string tensor,
                      Words op_types);

// What an initializer or a Constant holds, perhaps behind a cast.
std::optional<Tensor> ConstantValue(const ModelGraph& graph,
                                    const std::string& tensor);
std::optional<double> ConstantNumber(const ModelGraph& graph,
                                     const std::string& tensor);

// Of a Reduce op, if they are constant. Empty for all axes.
std::optional<Ints> ReducedAxes(const ModelGraph& graph, const ModelNode& node);

// Whether the node needs only the shapes of its inputs.
bool ReadsOnlyShape(const ModelNode& node);

// The input whose elements the node only moves, picks or converts, if there is
// one. An If counts if both branches do that to one tensor.
std::optional<std::string> RearrangedInput(const ModelNode* node);

// The nodes of `graph` and of all its subgraphs, each after those that it owns.
std::vector<const ModelNode*> AllNodes(const ModelGraph& graph);

// The type of `tensor` for these inputs, which may be placeholders.
absl::StatusOr<TensorType> InferType(const Registry& registry,
                                     const Model& model,
                                     const std::string& tensor,
                                     const TensorMap& inputs,
                                     const Variables* variables = nullptr);

// Its type for made-up inputs: a short text if that works, or else an image.
absl::StatusOr<TensorType> ExampleType(const Registry& registry,
                                       const Model& model,
                                       const std::string& tensor);

}  // namespace benday

#endif  // BENDAY_FRONTEND_MODEL_QUERIES_H_
