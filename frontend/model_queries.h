// Questions about a Model that several parts of the front end ask.

#ifndef BENDAY_FRONTEND_MODEL_QUERIES_H_
#define BENDAY_FRONTEND_MODEL_QUERIES_H_

#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

#include "core/base/status.h"
#include "core/base/tensor.h"
#include "core/model/model.h"
#include "core/plugin/registry.h"

namespace benday {

using Words = std::initializer_list<std::string_view>;

bool IsOneOf(std::string_view word, Words words);

// Whether `node` is not null, and is one of these ops of ONNX's own.
bool IsOp(const ModelNode* node, Words op_types);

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

// The type of `tensor` for these inputs, which may be placeholders.
absl::StatusOr<TensorType> InferType(const Registry& registry,
                                     const Model& model,
                                     const std::string& tensor,
                                     const TensorMap& inputs,
                                     const TensorMap* variables = nullptr);

}  // namespace benday

#endif  // BENDAY_FRONTEND_MODEL_QUERIES_H_
