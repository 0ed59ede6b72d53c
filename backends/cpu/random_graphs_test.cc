// Random graphs on cpu with every pass, against reference with none.

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <random>
#include <string>
#include <utility>

#include "core/ir/text.h"
#include "core/testing/testing.h"
#include "ops/convolution/vocabulary.h"
#include "ops/op_builder.h"

namespace benday {
namespace {

// Uses smooth ops on moderate values, so that rounding stays small.
class RandomGraph {
 public:
  RandomGraph(int seed, bool has_images)
      : random_(seed), builder_(TestRegistry(), graph_), b_(builder_) {
    Shape shape(has_images ? 3 + Below(2) : 1 + Below(4));
    for (int64_t& size : shape) size = 1 + Below(4);
    values_ = {Parameter(shape)};
    for (int64_t steps = 4 + Below(14); steps > 0; --steps) {
      const Value x = Below(3) > 0 ? values_.back() : Pick();
      Value y;
      if (has_images && x.rank() > 2 && Below(3) > 0) {
        y = Below(3) > 0 ? Rearrange(x) : Convolve(x);
      } else {
        y = Below(3) > 0 ? Move(x) : Compute(x);
      }
      if (y.size() <= 600 && y.rank() <= 5 && y.rank() > 0)
        values_.push_back(y);
    }
    Value loss = b_.Scalar(DType::kF32, 0);
    for (Value value : {values_.back(), Pick()}) {
      loss = b_.Add(loss, b_.Total(b_.Mul(value, Parameter(value.shape()))));
    }
    EXPECT_TRUE(IsOk(builder_.status()));
    graph_.AddResult({loss, "loss"});
    graph_.AddResult({Pick(), "other"});
  }

  std::string Text() const { return PrintGraph(graph_); }
  const Training& training() const { return training_; }

 private:
  int64_t Below(int64_t limit) {
    return static_cast<int64_t>(random_() % limit);
  }
  Value Pick() { return values_[Below(std::ssize(values_))]; }

  Value Parameter(const Shape& shape) {
    std::vector<std::string>& names = training_.groups[0].weights;
    return graph_.AddParameter(
        names.emplace_back(absl::StrCat("p", names.size())),
        {DType::kF32, shape});
  }

  // An earlier value, a constant or a new parameter, that broadcasts with x.
  Value Partner(Value x) {
    const Value earlier = Pick();
    if (BroadcastShapes(x.shape(), earlier.shape()) && Below(4) > 0)
      return earlier;
    Shape shape(x.shape().begin() + Below(x.rank() + 1), x.shape().end());
    for (int64_t& size : shape) size = Below(3) == 0 ? 1 : size;
    if (Below(3) > 0) return Parameter(shape);
    return b_.Full({DType::kF32, shape}, static_cast<double>(Below(3)));
  }

  Value Move(Value x) {
    const int64_t axis = Below(x.rank());
    const int64_t size = x.dim(axis);
    const int64_t start = Below(size);
    Shape shape = x.shape();
    switch (Below(9)) {
      case 0:
        return b_.MoveAxis(x, axis, Below(x.rank()));
      case 1:
        shape.insert(shape.begin() + axis, 1);
        return b_.Reshape(x, shape);
      case 2:
        shape.erase(shape.begin() + axis);
        if (!shape.empty()) shape[std::max<int64_t>(axis - 1, 0)] *= size;
        return shape.empty() ? x : b_.Reshape(x, shape);
      case 3:
        std::ranges::replace(shape, 1, 1 + Below(3));
        return b_.Broadcast(x, shape);
      case 4:
        return b_.SliceAxis(x, axis, start, 1 + Below(size - start));
      case 5:
        return b_.SliceAxis(x, axis, start, start / 2 + 1, -2);
      case 6:
        return b_.Gather(
            x, b_.IntVector({start, Below(size) - size * Below(2)}), axis);
      case 7:
        return b_.Concat({b_.SliceAxis(x, axis, start, size - start),
                          b_.Sin(b_.SliceAxis(x, axis, 0, start))},
                         axis);
      default:
        return b_.Add(x, Partner(x));
    }
  }

  // As between images, tokens and patches.
  Value Rearrange(Value x) {
    Shape shape = x.shape();
    switch (Below(5)) {
      case 0:
        return b_.MoveAxis(x, 1, x.rank() - 1);
      case 1:
        return b_.MoveAxis(x, x.rank() - 1, 1);
      case 2:
        return b_.Reshape(x,
                          {shape[0], shape[1], x.size() / shape[0] / shape[1]});
      case 3: {
        const int64_t axis = Below(x.rank());
        const int64_t part = std::gcd(shape[axis], 2 + Below(2));
        shape[axis] /= part;
        shape.insert(shape.begin() + axis, part);
        return b_.Reshape(x, shape);
      }
      default:
        std::swap(shape.back(), shape[Below(x.rank())]);
        return b_.Reshape(x, shape);
    }
  }

  Value Convolve(Value x) {
    const size_t axes = x.rank() - 2;
    const int64_t kernel = 1 + Below(2);
    Shape filters = {1 + Below(4), x.dim(1)};
    filters.resize(x.rank(), kernel);
    return b_.Emit(op::kConv, {b_.Tanh(x), Parameter(filters)},
                   {{"strides", Ints(axes, 1)},
                    {"dilations", Ints(axes, 1)},
                    {"pads_before", Ints(axes, kernel - 1)},
                    {"pads_after", Ints(axes, 0)},
                    {"groups", 1}});
  }

  Value Compute(Value x) {
    const Shape row = {x.dim(-1)};
    const Value matrix = x.rank() > 1 ? x : b_.Reshape(x, {1, x.size()});
    switch (Below(9)) {
      case 0:
        return b_.Tanh(b_.Mul(x, Partner(x)));
      case 1:
        return b_.Emit(op::kGelu, b_.Sub(Partner(x), x));
      case 2:
        return b_.ReduceMean(x, {Below(x.rank())});
      case 3:
        return b_.Emit(op::kSoftmax, x);
      case 4:
        return b_.Emit(op::kLayerNorm, {x, Parameter(row), Parameter(row)},
                       {{"epsilon", 0.5}});
      case 5:
        return b_.MatMul(matrix, Parameter({1 + Below(5), x.dim(-1)}), false,
                         true);
      case 6:
        return b_.Tanh(b_.MatMul(matrix, matrix, true, false));
      case 7: {
        Value scores = b_.MatMul(b_.Mul(matrix, 0.5), matrix, false, true);
        const Value masked = b_.Add(scores, Partner(scores));
        if (masked.shape() == scores.shape()) scores = masked;
        return b_.MatMul(b_.Emit(op::kSoftmax, scores), matrix);
      }
      default:
        return b_.Emit(op::kDropout, {x, b_.IntScalar(1)},
                       {{"ratio", 0.25}, {"stream", Below(2)}});
    }
  }

  std::mt19937 random_;
  Graph graph_;
  Builder builder_;
  OpBuilder b_;
  Values values_;
  Training training_ = {.loss = "loss", .groups = {{}}};
};

TEST(RandomGraphsTest, GiveTheSameValuesAndGradients) {
  for (int seed = 0; seed < 2500; ++seed) {
    const RandomGraph graph(seed, /*has_images=*/seed >= 1500);
    RunOptions options = {.device = "cpu", .training = &graph.training()};
    if (seed % 3 == 0)
      options.savings = {.arena_target = 0, .streamed = {"p0", "p2"}};
    ASSERT_TRUE(MatchesReference(graph.Text(), options, 2e-4))
        << "seed " << seed;
  }
}

}  // namespace
}  // namespace benday
