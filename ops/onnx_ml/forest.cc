#include "ops/onnx_ml/forest.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <iterator>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "backends/host/host_backend.h"
#include "backends/host/scratch.h"
#include "ops/type_rules.h"

namespace benday::onnx_ops::ml {
namespace {

// forest(x: f64[N,F]), with a Forest's lists as tensors.
constexpr char kForest[] = "ml.forest";

template <typename Record>
Tensor AsTensor(const std::vector<Record>& records) {
  const size_t bytes = records.size() * sizeof(Record);
  Ints fields(bytes / ByteWidth(DType::kI64));
  if (!records.empty()) std::memcpy(fields.data(), records.data(), bytes);
  return Tensor::Of<int64_t>({std::ssize(fields)}, fields);
}

template <typename Record>
std::vector<Record> RecordsOf(const Node& node, std::string_view name) {
  const Tensor& tensor = *node.attrs().GetTensor(name);
  std::vector<Record> records(
      tensor.has_data() ? tensor.bytes() / sizeof(Record) : 0);
  if (!records.empty())
    std::memcpy(records.data(), tensor.data(), records.size() * sizeof(Record));
  return records;
}

Forest ForestOf(const Node& node) {
  return {
      RecordsOf<int64_t>(node, "roots"), RecordsOf<Forest::Fork>(node, "forks"),
      RecordsOf<Forest::Leaf>(node, "leaves"),
      RecordsOf<double>(node, "values"), RecordsOf<int64_t>(node, "targets")};
}

// Takes away the forks that no other leads to, for as long as there are any.
bool HasCycle(const std::vector<Forest::Fork>& forks) {
  Ints parents(forks.size());
  for (const Forest::Fork& fork : forks) {
    for (const int64_t child : {fork.if_true, fork.if_false}) {
      if (child >= 0) ++parents[child];
    }
  }
  Ints free;
  for (int64_t i = 0; i < std::ssize(forks); ++i) {
    if (parents[i] == 0) free.push_back(i);
  }
  for (size_t i = 0; i < free.size(); ++i) {
    for (const int64_t child :
         {forks[free[i]].if_true, forks[free[i]].if_false}) {
      if (child >= 0 && --parents[child] == 0) free.push_back(child);
    }
  }
  return free.size() < forks.size();
}

absl::StatusOr<Types> Infer(const Node& node) {
  const Value x = node.input();
  ABSL_RETURN_IF_ERROR(
      ExpectType(x, {DType::kF64, {x.dim(0), x.dim(1)}}, "the features"));
  const Forest forest = ForestOf(node);
  const int64_t width = node.attrs().GetInt("width");
  const auto exists = [&](int64_t child) {
    return child >= 0 ? child < std::ssize(forest.forks)
                      : ~child < std::ssize(forest.leaves);
  };
  const auto has_values = [&](const auto& each) {
    return each.first_value >= 0 && each.first_value <= each.last_value &&
           each.last_value <= std::ssize(forest.values);
  };
  for (const Forest::Fork& fork : forest.forks) {
    if (fork.feature < 0 || fork.feature >= x.dim(1)) {
      return Invalid("a tree reads feature ", fork.feature, ", but there are ",
                     x.dim(1));
    }
    if (fork.test < 0 || fork.test > Forest::kAmong || !has_values(fork) ||
        !exists(fork.if_true) || !exists(fork.if_false)) {
      return Invalid("a tree has a node that is malformed");
    }
  }
  if (forest.targets.size() != forest.values.size() ||
      !std::ranges::all_of(forest.roots, exists) ||
      !std::ranges::all_of(forest.leaves, has_values) ||
      HasCycle(forest.forks)) {
    return Invalid("its nodes do not form trees");
  }
  for (const int64_t target : forest.targets) {
    if (target < 0 || target >= width)
      return Invalid("a leaf is for target ", target, " of ", width);
  }
  return Types{{DType::kF64, {x.dim(0), width}}};
}

bool Holds(int64_t test, double x, double value) {
  switch (test) {
    case Forest::kAtMost:
      return x <= value;
    case Forest::kBelow:
      return x < value;
    case Forest::kAtLeast:
      return x >= value;
    case Forest::kAbove:
      return x > value;
    case Forest::kUnequal:
      return x != value;
    default:
      return x == value;
  }
}

const Forest::Leaf& LeafOf(const Forest& forest, int64_t at,
                           const double* row) {
  while (at >= 0) {
    const Forest::Fork& fork = forest.forks[at];
    const double x = row[fork.feature];
    bool holds = fork.nan_is_true != 0 && std::isnan(x);
    for (int64_t i = fork.first_value; i < fork.last_value && !holds; ++i) {
      holds = Holds(fork.test, x, forest.values[i]);
    }
    at = holds ? fork.if_true : fork.if_false;
  }
  return forest.leaves[~at];
}

Kernel Prepare(const Node& node, const KernelContext& /*context*/) {
  const auto forest = std::make_shared<const Forest>(ForestOf(node));
  const std::string combine = node.attrs().GetString("combine");
  const int64_t width = node.output().dim(1);
  host::ScratchLayout layout;
  const auto flags = layout.Add<bool>(width);
  const auto run = [=, rows = node.input().dim(0),
                    features = node.input().dim(1), adds = combine == "add",
                    lowers = combine == "min"](const KernelArgs& args) {
    bool* reached = flags.In(args.scratch);
    for (int64_t row = 0; row < rows; ++row) {
      double* sums = args.out<double>() + (row * width);
      std::fill_n(sums, width, 0);
      std::fill_n(reached, width, false);
      for (const int64_t root : forest->roots) {
        const Forest::Leaf& leaf =
            LeafOf(*forest, root, args.in<double>() + (row * features));
        for (int64_t i = leaf.first_value; i < leaf.last_value; ++i) {
          const double value = forest->values[i];
          double& sum = sums[forest->targets[i]];
          if (!std::exchange(reached[forest->targets[i]], true) || adds) {
            sum += value;
          } else {
            sum = lowers ? std::min(sum, value) : std::max(sum, value);
          }
        }
      }
    }
    return absl::OkStatus();
  };
  return {run, layout.bytes(), node.attrs().GetTensor("forks")->bytes() * 2};
}

}  // namespace

Value Walk(OpBuilder b, const Forest& forest, Value x, int64_t targets,
           std::string_view combine) {
  return b.Emit(kForest, b.Cast(x, DType::kF64),
                {{"roots", AsTensor(forest.roots)},
                 {"forks", AsTensor(forest.forks)},
                 {"leaves", AsTensor(forest.leaves)},
                 {"targets", AsTensor(forest.targets)},
                 {"values", Tensor::Of<double>({std::ssize(forest.values)},
                                               forest.values)},
                 {"width", targets},
                 {"combine", std::string(combine)}});
}

void AddForest(Registry& registry) {
  registry.AddOp({.key = kForest,
                  .attributes =
                      "roots:tensor forks:tensor leaves:tensor values:tensor "
                      "targets:tensor width:int combine:string",
                  .infer = Infer,
                  .gradient = NoGradient,
                  .effort = Effort::kFewPasses});
  registry.AddKernel({host::kReferenceBackend, kForest, Prepare});
}

}  // namespace benday::onnx_ops::ml
