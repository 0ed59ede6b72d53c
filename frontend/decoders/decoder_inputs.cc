#include "frontend/decoders/decoder_inputs.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "core/model/model_builder.h"
#include "frontend/model_queries.h"
#include "ops/losses/vocabulary.h"

namespace benday {
namespace {

using Renames = std::map<std::string, std::string>;

void RenameReads(ModelGraph& graph, const Renames& renames) {
  for (ModelNode& node : graph.nodes) {
    for (std::string& input : node.inputs) {
      if (const auto found = renames.find(input); found != renames.end())
        input = found->second;
    }
  }
  ChangeSubgraphs(graph,
                  [&](ModelGraph& inner) { RenameReads(inner, renames); });
}

// Of an axis of the past. An empty one may have any size where none is
// declared.
int64_t CacheSize(const ModelGraph& graph, const ValueInfo& past, size_t axis) {
  const auto present = std::ranges::find(
      graph.outputs,
      absl::StrCat(kPresentPrefix, past.name.substr(kPastPrefix.size())),
      &ValueInfo::name);
  for (const ValueInfo* info :
       {&past, present == graph.outputs.end() ? &past : &*present}) {
    if (info->shape && info->shape->size() == 4 &&
        (*info->shape)[axis].is_fixed())
      return (*info->shape)[axis].size;
  }
  return 1;
}

}  // namespace

bool CountsItsMask(const ModelGraph& graph) {
  return std::ranges::any_of(AllNodes(graph), [](const ModelNode* node) {
    return IsMicrosoftOp(node, {"GroupQueryAttention"});
  });
}

void FillDecoderInputs(Model& model, bool uses_cache) {
  ModelGraph& graph = model.graph;
  const std::vector<ValueInfo> inputs = graph.RequiredInputs();
  const auto find = [&](std::string_view name) {
    const auto found = std::ranges::find(inputs, name, &ValueInfo::name);
    return found == inputs.end() ? nullptr : &*found;
  };
  if (find(kTokenIds) == nullptr) return;
  if (find(kUseCache) != nullptr) {
    graph.initializers.push_back(
        {kUseCache, Tensor::Of<bool>({1}, {uses_cache})});
  }
  Renames filled;
  std::vector<ModelNode> nodes;
  const auto fill = [&](const ValueInfo& input, const char* op_type,
                        const std::string& other, Attributes attrs) {
    graph.initializers.push_back(
        {input.name, Tensor::Scalar(input.dtype.value_or(DType::kI64), 0)});
    nodes.push_back({op_type,
                     {input.name, kTokenIds},
                     {"benday/" + input.name},
                     std::move(attrs),
                     loss_op::kDomain,
                     input.name});
    if (!other.empty()) nodes.back().inputs.push_back(other);
    return filled[input.name] = nodes.back().outputs[0];
  };
  std::string past;
  for (const ValueInfo& input : inputs) {
    if (!input.name.starts_with(kPastPrefix)) continue;
    past = fill(input, loss_op::kPastOrEmpty, "",
                {{"heads", CacheSize(graph, input, 1)},
                 {"size", CacheSize(graph, input, 3)}});
  }
  std::string mask;
  if (const ValueInfo* input = find(kAttentionMask)) {
    mask = fill(*input, loss_op::kMaskOrOnes, past,
                {{"pads_right", int64_t{CountsItsMask(graph)}}});
  }
  if (const ValueInfo* input = find(kPositionIds))
    fill(*input, loss_op::kPositionsOrCounts, mask, {});
  RenameReads(graph, filled);
  graph.nodes.insert(graph.nodes.begin(), nodes.begin(), nodes.end());
  model.opsets.emplace(loss_op::kDomain, 1);
}

}  // namespace benday
