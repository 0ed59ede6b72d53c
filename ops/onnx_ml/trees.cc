// The three ways in which a file lists an ensemble of trees.

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "ops/onnx_ml/families.h"
#include "ops/onnx_ml/forest.h"

namespace benday::onnx_ops::ml {
namespace {

constexpr std::string_view kTests[] = {"BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE",
                                       "BRANCH_GT",  "BRANCH_EQ", "BRANCH_NEQ"};

std::vector<double> Reals(const Node& node, const std::string& name) {
  const std::optional<Tensor> list = ListOf(node, {name, name + "_as_tensor"});
  return list && list->dtype() != DType::kString ? list->ToDoubles()
                                                 : std::vector<double>();
}

// A list that must have `count` elements, or none if it is `optional`.
Ints Column(OpBuilder b, const Node& node, const std::string& name,
            size_t count, bool optional = false) {
  Ints column = node.attrs().GetInts(name);
  Require(b, column.size() == count || (optional && column.empty()), name,
          " must have ", count, " elements, not ", column.size());
  column.resize(count);
  return column;
}

void AddValue(Forest& forest, double value, int64_t target = 0) {
  forest.values.push_back(value);
  forest.targets.push_back(target);
}

// Nodes are named by tree and number, and the weights of the leaves are listed
// apart, under `prefix`. A tree's first node is its root.
Forest NumberedForest(OpBuilder b, const Node& node,
                      const std::string& prefix) {
  const std::vector<std::string> modes = node.attrs().GetStrings("nodes_modes");
  const auto of_nodes = [&](const char* name) {
    return Column(b, node, name, modes.size());
  };
  const Ints trees = of_nodes("nodes_treeids");
  const Ints numbers = of_nodes("nodes_nodeids");
  const Ints features = of_nodes("nodes_featureids");
  const Ints trues = of_nodes("nodes_truenodeids");
  const Ints falses = of_nodes("nodes_falsenodeids");
  const Ints nans = Column(b, node, "nodes_missing_value_tracks_true",
                           modes.size(), /*optional=*/true);
  const std::vector<double> splits = Reals(node, "nodes_values");
  const std::vector<double> weights = Reals(node, prefix + "_weights");
  const Ints leaf_trees = Column(b, node, prefix + "_treeids", weights.size());
  const Ints leaf_numbers =
      Column(b, node, prefix + "_nodeids", weights.size());
  const Ints targets = Column(b, node, prefix + "_ids", weights.size());
  if (!Require(b, splits.size() == modes.size(),
               "nodes_values needs an element for each node"))
    return {};

  using Name = std::pair<int64_t, int64_t>;
  std::multimap<Name, size_t> weights_of;
  for (size_t i = 0; i < weights.size(); ++i)
    weights_of.emplace(Name(leaf_trees[i], leaf_numbers[i]), i);
  Forest forest;
  std::map<Name, int64_t> places;
  std::set<int64_t> begun;
  int64_t forks = 0;
  for (size_t i = 0; i < modes.size(); ++i) {
    const Name name = {trees[i], numbers[i]};
    const int64_t place = places[name] =
        modes[i] == "LEAF" ? ~std::ssize(forest.leaves) : forks++;
    if (begun.insert(trees[i]).second) forest.roots.push_back(place);
    if (place >= 0) continue;
    const int64_t first = std::ssize(forest.values);
    for (auto own = weights_of.extract(name); own;
         own = weights_of.extract(name)) {
      AddValue(forest, weights[own.mapped()], targets[own.mapped()]);
    }
    forest.leaves.push_back({first, std::ssize(forest.values)});
  }
  for (size_t i = 0; i < modes.size(); ++i) {
    if (modes[i] == "LEAF") continue;
    const auto* test = std::ranges::find(kTests, modes[i]);
    const auto if_true = places.find({trees[i], trues[i]});
    const auto if_false = places.find({trees[i], falses[i]});
    if (!Require(b, test != std::end(kTests), "a node has the unknown mode '",
                 modes[i], "'") ||
        !Require(b, if_true != places.end() && if_false != places.end(),
                 "node ", numbers[i], " of tree ", trees[i],
                 " lacks a child")) {
      return {};
    }
    const int64_t at = std::ssize(forest.values);
    forest.forks.push_back({test - std::begin(kTests), features[i],
                            if_true->second, if_false->second, nans[i], at,
                            at + 1});
    AddValue(forest, splits[i]);
  }
  return forest;
}

// Forks and leaves are named by their positions. A NaN ends each set of
// members.
Forest PositionalForest(OpBuilder b, const Node& node) {
  const std::vector<double> modes = Reals(node, "nodes_modes");
  const auto of_nodes = [&](const char* name) {
    return Column(b, node, name, modes.size());
  };
  const auto children = [&](const char* places_name, const char* leaves_name) {
    Ints places = of_nodes(places_name);
    const Ints are_leaves = of_nodes(leaves_name);
    for (size_t i = 0; i < places.size(); ++i)
      places[i] = are_leaves[i] != 0 ? ~places[i] : places[i];
    return places;
  };
  const Ints features = of_nodes("nodes_featureids");
  const Ints trues = children("nodes_truenodeids", "nodes_trueleafs");
  const Ints falses = children("nodes_falsenodeids", "nodes_falseleafs");
  const Ints nans = Column(b, node, "nodes_missing_value_tracks_true",
                           modes.size(), /*optional=*/true);
  const std::vector<double> splits = Reals(node, "nodes_splits");
  const std::vector<double> members = Reals(node, "membership_values");
  const std::vector<double> weights = Reals(node, "leaf_weights");
  const Ints targets = Column(b, node, "leaf_targetids", weights.size());
  if (!Require(b, splits.size() == modes.size(),
               "nodes_splits needs an element for each node"))
    return {};

  Forest forest = {node.attrs().GetInts("tree_roots")};
  for (int64_t i = 0; i < std::ssize(weights); ++i) {
    AddValue(forest, weights[i], targets[i]);
    forest.leaves.push_back({i, i + 1});
  }
  size_t member = 0;
  for (size_t i = 0; i < modes.size(); ++i) {
    const int64_t first = std::ssize(forest.values);
    const int64_t test = modes[i] >= 0 && modes[i] <= double{Forest::kAmong}
                             ? static_cast<int64_t>(modes[i])
                             : -1;
    if (test != Forest::kAmong) AddValue(forest, splits[i]);
    while (test == Forest::kAmong && member < members.size()) {
      const double value = members[member++];
      if (std::isnan(value)) break;
      AddValue(forest, value);
    }
    forest.forks.push_back({test, features[i], trues[i], falses[i], nans[i],
                            first, std::ssize(forest.values)});
  }
  return forest;
}

Value Aggregate(OpBuilder b, const Node& node, const Forest& forest,
                int64_t targets, std::string_view function) {
  std::string_view combine = "add";
  if (function == "MIN") combine = "min";
  if (function == "MAX") combine = "max";
  const Value sums = Walk(b, forest, Features(b, node), targets, combine);
  return function == "AVERAGE"
             ? b.Div(sums, static_cast<double>(forest.roots.size()))
             : sums;
}

Value WithBase(OpBuilder b, Value scores, const std::vector<double>& base) {
  if (base.empty()) return scores;
  Require(b, std::ssize(base) == scores.dim(1), "base_values must have ",
          scores.dim(1), " elements, not ", base.size());
  return b.Add(scores, FloatVector(b, base, DType::kF64));
}

Value TreeEnsembleRegressor(OpBuilder b, const Node& node) {
  const Value sums = Aggregate(
      b, node, NumberedForest(b, node, "target"),
      node.attrs().GetInt("n_targets", 1),
      Choice(b, node, "aggregate_function", {"SUM", "AVERAGE", "MIN", "MAX"}));
  return b.Cast(Transformed(b, WithBase(b, sums, Reals(node, "base_values")),
                            TransformOf(b, node)),
                DType::kF32);
}

// For two classes, the leaves may hold only the second's score: its share of
// the votes in a forest, and a logit or a margin otherwise.
Values TreeEnsembleClassifier(OpBuilder b, const Node& node) {
  const Value labels = ClassLabels(b, node);
  const std::string transform = TransformOf(b, node);
  const Ints classes = node.attrs().GetInts("class_ids");
  std::vector<double> base = Reals(node, "base_values");
  Value scores = Aggregate(b, node, NumberedForest(b, node, "class"),
                           labels.size(), "SUM");
  if (labels.size() != 2 ||
      std::set(classes.begin(), classes.end()).size() != 1) {
    scores = WithBase(b, scores, base);
  } else {
    if (!base.empty()) base = {base.back()};
    const bool are_shares =
        transform == "NONE" &&
        std::ranges::all_of(Reals(node, "class_weights"),
                            [](double weight) { return weight >= 0; });
    scores =
        BothClasses(b, WithBase(b, b.ReduceSum(scores, {1}), base), are_shares);
  }
  return {BestLabels(b, labels, scores),
          b.Cast(Transformed(b, scores, transform), DType::kF32)};
}

Value TreeEnsemble(OpBuilder b, const Node& node) {
  const auto option = [&](std::string_view name, int64_t fallback,
                          const std::vector<std::string>& options) {
    const int64_t index = node.attrs().GetInt(name, fallback);
    return Require(b, index >= 0 && index < std::ssize(options), name,
                   " cannot be ", index)
               ? options[index]
               : "";
  };
  RequireFloat(b, node.input(), "the input");
  const Value sums = Aggregate(
      b, node, PositionalForest(b, node), node.attrs().GetInt("n_targets", 1),
      option("aggregate_function", 1, {"AVERAGE", "SUM", "MIN", "MAX"}));
  return b.Cast(Transformed(b, sums,
                            option("post_transform", 0,
                                   {"NONE", "SOFTMAX", "LOGISTIC",
                                    "SOFTMAX_ZERO", "PROBIT"})),
                node.input().dtype());
}

}  // namespace

// The hit rates are only a hint for ordering the nodes.
void AddTreeEnsembles(Registry& registry) {
  AddForest(registry);
  const std::vector<InputRole> no_gradient = {InputRole::kSetting};
  const std::string forks =
      "nodes_falsenodeids:ints nodes_featureids:ints "
      "nodes_missing_value_tracks_true:ints? nodes_truenodeids:ints ";
  const auto numbered = [&](const std::string& prefix) {
    return absl::StrCat(forks,
                        "base_values:floats? base_values_as_tensor:tensor? "
                        "nodes_hitrates:floats? "
                        "nodes_hitrates_as_tensor:tensor? nodes_modes:strings "
                        "nodes_nodeids:ints nodes_treeids:ints "
                        "nodes_values:floats? nodes_values_as_tensor:tensor? "
                        "post_transform:string? ",
                        prefix, "_ids:ints ", prefix, "_nodeids:ints ", prefix,
                        "_treeids:ints ", prefix, "_weights:floats? ", prefix,
                        "_weights_as_tensor:tensor? ");
  };
  registry.AddOp(
      {.key = Key("TreeEnsemble"),
       .attributes =
           forks +
           "aggregate_function:int? leaf_targetids:ints leaf_weights:tensor "
           "membership_values:tensor? n_targets:int? nodes_falseleafs:ints "
           "nodes_hitrates:tensor? "
           "nodes_modes:tensor nodes_splits:tensor nodes_trueleafs:ints "
           "post_transform:int? tree_roots:ints",
       .decompose = TreeEnsemble,
       .roles = no_gradient});
  registry.AddOp(
      {.key = Key("TreeEnsembleClassifier"),
       .attributes = numbered("class") +
                     "classlabels_int64s:ints? classlabels_strings:strings?",
       .decompose = TreeEnsembleClassifier,
       .roles = no_gradient});
  registry.AddOp({.key = Key("TreeEnsembleRegressor"),
                  .attributes = numbered("target") +
                                "aggregate_function:string? n_targets:int?",
                  .decompose = TreeEnsembleRegressor,
                  .roles = no_gradient});
}

}  // namespace benday::onnx_ops::ml
