#include "frontend/lora/linear_layers.h"

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "frontend/model_queries.h"
#include "frontend/weights/initializer_traits.h"
#include "frontend/weights/module_paths.h"

namespace benday {
namespace {

struct Found {
  LinearProduct product;  // The first.
  const ModelGraph* graph;
  std::set<const ModelNode*>
      readers;  // Of the matrix, on the way to a product.
  bool has_other_use = false;
  bool is_applied_twice = false;
};

class Finder {
 public:
  explicit Finder(const ModelGraph& graph) : modules_(graph) {
    Visit(graph, nullptr);
    for (const ModelNode* node : AllNodes(graph)) {
      for (const std::string& input : node->inputs) {
        const auto form = forms_.find(input);
        if (form == forms_.end()) continue;
        Found& found = found_[form->second];
        found.has_other_use |= !found.readers.contains(node);
      }
    }
  }

  std::vector<LinearMatrix> Matrices() const {
    std::vector<LinearMatrix> matrices;
    std::map<std::string, const Found*> named;
    for (const Found& found : found_) {
      const LinearProduct& product = found.product;
      std::string name = NameOf(found);
      const Found& first = *named.emplace(name, &found).first->second;
      if (&first != &found &&
          (first.graph == found.graph || first.product.in != product.in ||
           first.product.out != product.out)) {
        name = product.weight;
      }
      // GPT-2's own layers are [in, out], and become a Gemm.
      const bool is_as_in_pytorch =
          product.stored_by_outputs ||
          (product.node->op_type == "Gemm" && !IsMadeUp(product.weight));
      matrices.push_back({product.weight, product.in, product.out,
                          product.is_float, product.stored_by_outputs,
                          is_as_in_pytorch, found.has_other_use,
                          found.is_applied_twice, LayersOf(found, name)});
    }
    return matrices;
  }

 private:
  void Visit(const ModelGraph& graph, const GraphScope* outer) {
    const GraphScope scope(graph, outer);
    for (const ModelNode& node : graph.nodes) {
      for (const ModelGraph* inner : node.Subgraphs()) Visit(*inner, &scope);
      const std::optional<LinearProduct> product = scope.ProductOf(node);
      if (!product) continue;
      const auto [place, is_new] =
          forms_.emplace(product->weight, found_.size());
      const size_t index = place->second;
      if (is_new) found_.push_back({*product, &graph});
      Found& found = found_[index];
      found.is_applied_twice |=
          product->stored_by_outputs != found.product.stored_by_outputs ||
          product->in != found.product.in ||
          product->out != found.product.out ||
          product->gain != found.product.gain;
      found.product.is_float &= product->is_float;
      found.readers.insert(product->node);
      for (const ModelNode* step : product->way) {
        found.readers.insert(step);
        forms_[step->outputs[0]] = index;
      }
    }
  }

  static bool IsFromGenAi(const LinearProduct& product) {
    return absl::StrContains(product.weight, ".MatMul.weight");
  }

  std::string NameOf(const Found& found) const {
    const LinearProduct& product = found.product;
    std::string_view own = NameBeforeMerging(product.weight);
    for (const std::string_view suffix : {"_quantized", "_Q4", "_Q8", "_Bnb4"})
      absl::ConsumeSuffix(&own, suffix);
    const bool kept_its_name =
        absl::ConsumeSuffix(&own, ".weight") && !IsFromGenAi(product);
    if (kept_its_name && !found.has_other_use) return std::string(own);
    const std::string path = modules_.Of({.node = product.node});
    std::string name(absl::StripSuffix(path, ".weight"));
    if (name.empty()) return kept_its_name ? std::string(own) : product.weight;
    return IsFromGenAi(product)
               ? absl::StrReplaceAll(name, {{".attn.", ".self_attn."}})
               : name;
  }

  // GenAI's builder joins three layers, whose sizes the next attention has.
  static std::vector<LinearLayer> LayersOf(const Found& found,
                                           const std::string& name) {
    const LinearProduct& product = found.product;
    std::string_view stem = name;
    const bool is_joined =
        IsFromGenAi(product) && absl::ConsumeSuffix(&stem, "qkv_proj");
    bool follows = false;
    for (const ModelNode& node : is_joined
                                     ? absl::MakeConstSpan(found.graph->nodes)
                                     : absl::Span<const ModelNode>()) {
      follows |= &node == product.node;
      if (!follows || !IsMicrosoftOp(&node, {"GroupQueryAttention"})) continue;
      const int64_t heads = node.attrs.GetInt("num_heads");
      const int64_t shared = node.attrs.GetInt("kv_num_heads");
      if (shared < 1 || heads < shared || heads > product.out ||
          product.out % (heads + 2 * shared) != 0)
        break;
      const int64_t keys = product.out / (heads + 2 * shared) * shared;
      const int64_t queries = product.out - 2 * keys;
      return {{absl::StrCat(stem, "q_proj"), 0, queries},
              {absl::StrCat(stem, "k_proj"), queries, keys},
              {absl::StrCat(stem, "v_proj"), queries + keys, keys}};
    }
    return {{name, 0, product.out}};
  }

  ModulePaths modules_;
  std::vector<Found> found_;
  std::map<std::string, size_t>
      forms_;  // A matrix, or what it becomes on its way.
};

}  // namespace

std::vector<LinearMatrix> FindLinearMatrices(const ModelGraph& graph) {
  return Finder(graph).Matrices();
}

std::string_view NameBeforeMerging(std::string_view name) {
  return name.substr(0, name.rfind("_merged_"));
}

}  // namespace benday
