#include "tests/benchmarks/graphs.h"

#include <cmath>
#include <cstdint>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include "core/model/model_builder.h"

namespace benday::benchmarks {
namespace {

constexpr int64_t kOpset = 20;  // The first with Gelu.
constexpr int64_t kWidth = 128;
constexpr int64_t kHeads = 4;

// Builds layers from the ops that an exporter would use.
class Network {
 public:
  // NOLINTNEXTLINE(bugprone-random-generator-seed)
  explicit Network(const Shape& input) : input_(input) {
    std::vector<Dim> dims;
    for (int64_t size : input) dims.push_back({size});
    b_.AddInput("x", DType::kF32, std::move(dims));
  }

  std::string Perceptron(std::string x, const Ints& widths) {
    for (size_t i = 1; i < widths.size(); ++i) {
      if (i > 1) x = b_.Op("Relu", {x});
      x = Linear(x, widths[i - 1], widths[i]);
    }
    return x;
  }

  std::string Attention(const std::string& x) {
    const std::string query = Heads(x, {0, 2, 1, 3});
    const std::string key = Heads(x, {0, 2, 3, 1});
    const std::string value = Heads(x, {0, 2, 1, 3});
    const std::string scale = b_.Constant(
        Tensor::Scalar(DType::kF32, std::sqrt(double{kWidth} / kHeads)));
    const std::string weights = b_.Op(
        "Softmax", {b_.Op("Div", {b_.Op("MatMul", {query, key}), scale})});
    const std::string mixed =
        b_.Op("Transpose", {b_.Op("MatMul", {weights, value})},
              {{"perm", Ints{0, 2, 1, 3}}});
    return Linear(Reshape(mixed, {0, 0, kWidth}), kWidth, kWidth);
  }

  std::string Transformer(std::string x, int layers) {
    for (int layer = 0; layer < layers; ++layer) {
      x = AddAndNormalize(x, Attention(x));
      const std::string wide = b_.Op("Gelu", {Linear(x, kWidth, 4 * kWidth)});
      x = AddAndNormalize(x, Linear(wide, 4 * kWidth, kWidth));
    }
    return x;
  }

  absl::StatusOr<Workload> Finish(std::string name, std::string output,
                                  const Shape& output_shape) {
    b_.AddOutput({.name = std::move(output)});
    ABSL_ASSIGN_OR_RETURN(Model model, std::move(b_).Build());
    return Workload{std::move(name), std::move(model), Random(input_, 1),
                    Random(output_shape, 1)};
  }

 private:
  Tensor Random(const Shape& shape, float spread, float mean = 0) {
    std::normal_distribution<float> normal(mean, spread);
    std::vector<float> values(TensorType{DType::kF32, shape}.size());
    for (float& value : values) value = normal(random_);
    return Tensor::Of<float>(shape, values);
  }

  std::string Parameter(const char* kind, Tensor value) {
    return b_.AddInitializer(absl::StrCat("p", parameters_++, ".", kind),
                             std::move(value));
  }

  std::string Linear(const std::string& x, int64_t from, int64_t to) {
    const float spread = 1 / std::sqrt(static_cast<float>(from));
    const std::string product =
        b_.Op("MatMul", {x, Parameter("weight", Random({from, to}, spread))});
    return b_.Op("Add", {product, Parameter("bias", Random({to}, spread))});
  }

  std::string Reshape(const std::string& x, const Ints& shape) {
    const Tensor sizes =
        Tensor::Of<int64_t>({std::ssize(shape)}, {shape.begin(), shape.end()});
    return b_.Op("Reshape", {x, b_.Constant(sizes)});
  }

  std::string Heads(const std::string& x, const Ints& order) {
    return b_.Op("Transpose",
                 {Reshape(Linear(x, kWidth, kWidth), {0, 0, kHeads, -1})},
                 {{"perm", order}});
  }

  std::string AddAndNormalize(const std::string& x, const std::string& y) {
    return b_.Op("LayerNormalization",
                 {b_.Op("Add", {x, y}),
                  Parameter("weight", Random({kWidth}, 0.1, /*mean=*/1)),
                  Parameter("bias", Random({kWidth}, 0.1))});
  }

  Shape input_;
  ModelBuilder b_{kOpset};
  std::mt19937 random_;  // The same weights in every run.
  int parameters_ = 0;
};

}  // namespace

absl::StatusOr<std::vector<Workload>> BuildWorkloads() {
  std::vector<Workload> all(3);
  Network mlp({64, 784});
  ABSL_ASSIGN_OR_RETURN(
      all[0],
      mlp.Finish("mlp", mlp.Perceptron("x", {784, 256, 256, 10}), {64, 10}));

  const Shape tokens = {4, 64, kWidth};
  Network block(tokens);
  ABSL_ASSIGN_OR_RETURN(
      all[1], block.Finish("attention", block.Attention("x"), tokens));
  Network stack(tokens);
  ABSL_ASSIGN_OR_RETURN(
      all[2], stack.Finish("transformer", stack.Transformer("x", 2), tokens));
  return all;
}

}  // namespace benday::benchmarks
