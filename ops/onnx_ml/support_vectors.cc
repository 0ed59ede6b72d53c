// Support vector machines, in LIBSVM's form.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <iterator>
#include <numeric>
#include <string>
#include <string_view>
#include <vector>

#include "backends/host/host_backend.h"
#include "backends/host/scratch.h"
#include "ops/onnx_ml/families.h"
#include "ops/type_rules.h"

namespace benday::onnx_ops::ml {
namespace {

// couple(wins: f32[N,C,C]) -> f32[N,C]: the classes' probabilities, from the
// chance of each against each other.
constexpr char kCouple[] = "ml.couple";

absl::StatusOr<Types> InferCouple(const Node& node) {
  const Value wins = node.input();
  ABSL_RETURN_IF_ERROR(
      ExpectType(wins, {DType::kF32, {wins.dim(0), wins.dim(1), wins.dim(1)}},
                 "the chances"));
  return Types{{DType::kF32, Dims(wins, 0, 2)}};
}

// The second method of Wu, Lin and Weng: it minimises p'Qp over the p that sum
// to 1, a coordinate at a time. It stops where LIBSVM does, which is early.
void Couple(const float* wins, int64_t count, double* slopes, float* chances) {
  const auto q = [&](int64_t i, int64_t j) {
    if (i != j)
      return -static_cast<double>(wins[(i * count) + j]) *
             wins[(j * count) + i];
    double sum = 0;
    for (int64_t k = 0; k < count; ++k)
      sum += k == i ? 0 : std::pow(wins[(k * count) + i], 2);
    return sum;
  };
  const auto classes = static_cast<double>(count);
  double* p = slopes + count;
  std::fill_n(p, count, 1 / classes);
  for (int64_t round = 0; round < std::max<int64_t>(count, 100); ++round) {
    double cost = 0;
    for (int64_t i = 0; i < count; ++i) {
      slopes[i] = 0;
      for (int64_t j = 0; j < count; ++j) slopes[i] += q(i, j) * p[j];
      cost += p[i] * slopes[i];
    }
    const auto is_level = [&](double slope) {
      return std::abs(slope - cost) < 0.005 / classes;
    };
    if (std::all_of(slopes, slopes + count, is_level)) break;
    for (int64_t i = 0; i < count; ++i) {
      const double step = (cost - slopes[i]) / q(i, i);
      p[i] += step;
      cost = (cost + (step * ((step * q(i, i)) + (2 * slopes[i])))) /
             std::pow(1 + step, 2);
      for (int64_t j = 0; j < count; ++j) {
        slopes[j] = (slopes[j] + (step * q(i, j))) / (1 + step);
        p[j] /= 1 + step;
      }
    }
  }
  std::copy_n(p, count, chances);
}

Kernel PrepareCouple(const Node& node, const KernelContext& /*context*/) {
  const int64_t count = node.output().dim(1);
  host::ScratchLayout layout;
  const auto work = layout.Add<double>(2 * count);
  const auto run = [=, rows = node.output().dim(0)](const KernelArgs& args) {
    for (int64_t row = 0; row < rows; ++row) {
      Couple(args.in<float>() + (row * count * count), count,
             work.In(args.scratch), args.out<float>() + (row * count));
    }
    return absl::OkStatus();
  };
  return {run, layout.bytes()};
}

// Of each row with each of the `count` vectors in the attribute `name`.
Value Similarities(OpBuilder b, const Node& node, std::string_view name,
                   int64_t count) {
  const std::string kernel =
      Choice(b, node, "kernel_type", {"LINEAR", "POLY", "RBF", "SIGMOID"});
  std::vector<double> parameters = node.attrs().GetFloats("kernel_params");
  parameters.resize(3);
  const double gamma = parameters[0];
  // A distance is a difference of large sums.
  const Value x = b.Cast(Features(b, node), DType::kF64);
  const Value vectors = Numbers(b, node, name, {count, x.dim(1)}, x.dtype());
  const Value products = b.MatMul(x, vectors, false, true);
  if (kernel == "LINEAR" || name != "support_vectors") return products;
  if (kernel == "RBF") {
    const Value lengths =
        b.Add(b.ReduceSum(b.Square(x), {1}),
              b.Reshape(b.ReduceSum(b.Square(vectors), {1}), {count}));
    return b.Exp(b.Mul(b.Sub(lengths, b.Mul(products, 2)), -gamma));
  }
  const Value line = b.Add(b.Mul(products, gamma), parameters[1]);
  return kernel == "POLY" ? b.Pow(line, parameters[2]) : b.Tanh(line);
}

Value SVMRegressor(OpBuilder b, const Node& node) {
  const int64_t count = node.attrs().GetInt("n_supports");
  Value score =
      count == 0
          ? Similarities(b, node, "coefficients", 1)
          : b.MatMul(Similarities(b, node, "support_vectors", count),
                     Numbers(b, node, "coefficients", {count, 1}, DType::kF64));
  score = b.Add(score, Numbers(b, node, "rho", {1}, DType::kF64));
  if (node.attrs().GetBool("one_class")) {
    score = b.Sub(b.Mul(b.Cast(b.Greater(score, 0), DType::kF64), 2), 1);
  }
  return b.Cast(Transformed(b, score, TransformOf(b, node)), DType::kF32);
}

// A column for each pair of classes i < j, which is positive for i.
Value Decisions(OpBuilder b, const Node& node, const Ints& sizes) {
  const int64_t classes = std::ssize(sizes);
  const int64_t count = std::reduce(sizes.begin(), sizes.end());
  const Values similarities =
      SplitAxis(b, Similarities(b, node, "support_vectors", count), 1, sizes);
  const Values weights = SplitAxis(
      b, Numbers(b, node, "coefficients", {classes - 1, count}, DType::kF64), 1,
      sizes);
  Values shares;  // Of each class's vectors, against each other class.
  for (int64_t i = 0; i < classes && b.ok(); ++i) {
    shares.push_back(b.MatMul(similarities[i], weights[i], false, true));
  }
  Ints firsts;
  Ints seconds;
  for (int64_t i = 0; i < classes && b.ok(); ++i) {
    for (int64_t j = i + 1; j < classes; ++j) {
      firsts.push_back((i * (classes - 1)) + j - 1);
      seconds.push_back((j * (classes - 1)) + i);
    }
  }
  const Value all = b.Concat(shares, 1);
  return b.Add(b.Add(b.Gather(all, b.IntVector(firsts), 1),
                     b.Gather(all, b.IntVector(seconds), 1)),
               Numbers(b, node, "rho", {std::ssize(firsts)}, DType::kF64));
}

// f32[N,C,C], from the chance of each pair's first class.
Value AsTable(OpBuilder b, Value chances, int64_t classes) {
  const int64_t pairs = chances.dim(1);
  Ints places(classes * classes, 2 * pairs);  // Out of range, and so zero.
  for (int64_t i = 0, pair = 0; i < classes; ++i) {
    for (int64_t j = i + 1; j < classes; ++j, ++pair) {
      places[(i * classes) + j] = pair;
      places[(j * classes) + i] = pairs + pair;
    }
  }
  const Value both =
      b.Cast(b.Concat({chances, b.Sub(1, chances)}, 1), DType::kF32);
  return b.Gather(both, b.Reshape(b.IntVector(places), {classes, classes}), 1);
}

Values SVMClassifier(OpBuilder b, const Node& node) {
  constexpr int64_t kMaxClasses = 4096;
  constexpr double kLeastChance = 1e-7;
  const Value labels = ClassLabels(b, node);
  const int64_t classes = labels.size();
  const std::string transform = TransformOf(b, node);
  const Ints sizes = node.attrs().GetInts("vectors_per_class");
  for (const int64_t size : sizes)
    RequireExtent(b, size, 0, "vectors_per_class");
  if (!Require(
          b,
          std::ssize(sizes) == classes && classes > 1 && classes <= kMaxClasses,
          "needs vectors_per_class for each of 2 to ", kMaxClasses,
          " classes")) {
    return {};
  }
  Value scores = Decisions(b, node, sizes);
  if (!b.ok()) return {};
  const Value votes = b.ReduceSum(
      AsTable(b, b.Cast(b.Greater(scores, 0), DType::kF32), classes), {2});
  const Value best = BestLabels(b, labels, DropAxes(b, votes, {2}));
  if (!node.attrs().GetFloats("prob_a").empty()) {
    const auto of_pairs = [&](const char* name) {
      return Numbers(b, node, name, {scores.dim(1)}, DType::kF64);
    };
    const Value chances = b.Sigmoid(
        b.Neg(b.Add(b.Mul(scores, of_pairs("prob_a")), of_pairs("prob_b"))));
    scores = b.Emit(
        kCouple,
        AsTable(b, Clamp(b, chances, kLeastChance, 1 - kLeastChance), classes));
  } else if (classes == 2) {
    scores = BothClasses(b, scores, /*is_probability=*/false);
  }
  return {best, b.Cast(Transformed(b, scores, transform), DType::kF32)};
}

}  // namespace

void AddSupportVectorMachines(Registry& registry) {
  registry.AddOp(
      {.key = kCouple, .infer = InferCouple, .effort = Effort::kFewPasses});
  registry.AddKernel({host::kReferenceBackend, kCouple, PrepareCouple});
  const std::string shared =
      "coefficients:floats kernel_params:floats? kernel_type:string? "
      "post_transform:string? rho:floats support_vectors:floats? ";
  registry.AddOp(
      {.key = Key("SVMClassifier"),
       .attributes =
           shared +
           "classlabels_ints:ints? classlabels_strings:strings? prob_a:floats? "
           "prob_b:floats? vectors_per_class:ints?",
       .decompose = SVMClassifier});
  registry.AddOp({.key = Key("SVMRegressor"),
                  .attributes = shared + "n_supports:int? one_class:int?",
                  .decompose = SVMRegressor});
}

}  // namespace benday::onnx_ops::ml
