#include "frontend/weights/shared_weights.h"

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "frontend/model_queries.h"
#include "frontend/weights/initializer_traits.h"
#include "frontend/weights/initializer_uses.h"
#include "frontend/weights/module_paths.h"

namespace benday {
namespace {

using Kind = InitializerUse::Kind;

bool IsMergeable(const Initializer& stored) {
  return IsFloat(stored.tensor.dtype()) && stored.tensor.size() > 0 &&
         stored.tensor.has_data() && IsUniform(stored.tensor);
}

// PyTorch's older exporter keeps each further name as an Identity of the first.
void SeparateAliases(ModelGraph& graph) {
  std::map<std::string, Tensor> uniform;
  for (const Initializer& stored : graph.initializers) {
    if (IsMergeable(stored)) uniform[stored.name] = stored.tensor;
  }
  std::erase_if(graph.nodes, [&](const ModelNode& node) {
    if (!IsOp(&node, {"Identity"}) || !uniform.contains(node.inputs[0])) {
      return false;
    }
    const std::string& alias = node.outputs[0];
    const NameKind kind = ClassifyName(alias);
    const bool was_stored = kind == NameKind::kFolded
                                ? alias.starts_with("onnx::")
                                : !IsMadeUp(alias) &&
                                      alias.find('.') != std::string::npos &&
                                      !alias.starts_with('/');
    if (was_stored)
      graph.initializers.push_back({alias, uniform[node.inputs[0]]});
    return was_stored;
  });
}

// The name that a use had for its tensor, where the newer exporter tells.
std::string RecordedName(const InitializerUse& use) {
  const std::string module =
      use.node != nullptr ? RecordedModule(*use.node) : "";
  if (module.empty()) return "";
  if (use.kind == Kind::kStatistic) {
    return module + (use.input == 3 ? ".running_mean" : ".running_var");
  }
  return use.kind <= Kind::kBias ? absl::StrCat(module, ".", ParameterName(use))
                                 : "";
}

void SeparateByModule(const Registry& registry, ModelGraph& graph,
                      const std::vector<std::string>& roots) {
  InitializerUses uses = FindInitializerUses(registry, graph, roots);
  std::set<std::string> taken;
  for (const Initializer& stored : graph.initializers)
    taken.insert(stored.name);
  std::map<std::string, Tensor> copies;
  std::map<std::pair<const ModelNode*, size_t>, std::string> renamed;
  for (const Initializer& stored : graph.initializers) {
    const std::vector<InitializerUse>& its = uses[stored.name];
    // The first name stays, so one of the uses must have it.
    if (its.size() < 2 || !IsMergeable(stored) ||
        std::ranges::count(its, stored.name, RecordedName) == 0) {
      continue;
    }
    for (const InitializerUse& use : its) {
      const std::string name = RecordedName(use);
      if (name.empty() || taken.contains(name) ||
          use.node->inputs[use.input] != stored.name) {
        continue;
      }
      copies[name] = stored.tensor;
      renamed[{use.node, use.input}] = name;
    }
  }
  for (ModelNode& node : graph.nodes) {
    for (size_t i = 0; i < node.inputs.size() && !renamed.empty(); ++i) {
      const auto found = renamed.find({&node, i});
      if (found == renamed.end()) continue;
      node.inputs[i] = found->second;
      if (!taken.insert(found->second).second) continue;
      graph.initializers.push_back({found->second, copies[found->second]});
    }
  }
}

bool AreTransposes(const Tensor& a, const Tensor& b) {
  const int64_t rows = a.shape()[0];
  const int64_t columns = a.shape()[1];
  if (a.dtype() != b.dtype() || b.shape() != Shape{columns, rows}) return false;
  // Two learned matrices that agree on so many elements agree on all.
  for (int64_t i = 0; i < a.size(); i += a.size() / 10007 + 1) {
    if (a.DoubleAt(i) != b.DoubleAt(i % columns * rows + i / columns)) {
      return false;
    }
  }
  return true;
}

}  // namespace

void SeparateMergedWeights(const Registry& registry, ModelGraph& graph,
                           const std::vector<std::string>& roots) {
  SeparateAliases(graph);
  SeparateByModule(registry, graph, roots);
}

void FindTies(const ModelGraph& graph, std::vector<WeightChoice>& choices) {
  const auto is_candidate = [&](size_t i) {
    const Tensor& matrix = graph.initializers[i].tensor;
    return choices[i].type.rank() == 2 && IsFloat(matrix.dtype()) &&
           matrix.size() > 1 && !IsRegular(matrix);
  };
  // By the bits of the first element, which a transposition leaves in place.
  const auto corner = [&](size_t i) {
    return std::bit_cast<uint64_t>(graph.initializers[i].tensor.DoubleAt(0));
  };
  std::multimap<uint64_t, size_t> sources;
  for (size_t i = 0; i < choices.size(); ++i) {
    if (choices[i].trains && !IsMadeUp(choices[i].name) && is_candidate(i)) {
      sources.emplace(corner(i), i);
    }
  }
  for (size_t i = 0; i < choices.size(); ++i) {
    WeightChoice& copy = choices[i];
    if (!copy.trains || !IsMadeUp(copy.name) || !is_candidate(i)) continue;
    const auto match = sources.find(corner(i));
    if (match == sources.end()) continue;
    WeightChoice& source = choices[match->second];
    if (!AreTransposes(graph.initializers[i].tensor,
                       graph.initializers[match->second].tensor)) {
      continue;
    }
    copy.trains = false;
    copy.reason = absl::StrCat("a copy of '", source.name, "'");
    copy.note = absl::StrCat("the transpose of '", source.name,
                             "', with which it trains as one tied weight");
    copy.copy_of = source.name;
    source.paths.push_back(copy.name);
    std::ranges::move(std::exchange(copy.paths, {}),
                      std::back_inserter(source.paths));
  }
}

void JoinTie(ModelGraph& graph, const WeightChoice& copy) {
  const auto is_copy = [&](const auto& each) { return each.name == copy.name; };
  std::erase_if(graph.initializers, is_copy);
  std::erase_if(graph.inputs, is_copy);
  graph.nodes.insert(graph.nodes.begin(),
                     {"Transpose", {copy.copy_of}, {copy.name}});
}

absl::StatusOr<Tensor> Transposed(const Tensor& matrix) {
  const int64_t rows = matrix.shape()[0];
  const int64_t columns = matrix.shape()[1];
  const int64_t width = ByteWidth(matrix.dtype());
  ABSL_ASSIGN_OR_RETURN(Tensor result,
                        Tensor::Zeros({matrix.dtype(), {columns, rows}}));
  const auto* from = static_cast<const char*>(matrix.data());
  auto* to = static_cast<char*>(result.mutable_data());
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t column = 0; column < columns; ++column, from += width) {
      std::copy_n(from, width, to + (column * rows + row) * width);
    }
  }
  return result;
}

}  // namespace benday
