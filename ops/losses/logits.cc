#include "ops/losses/logits.h"

#include <algorithm>
#include <cstdint>
#include <optional>
#include <ranges>
#include <string>
#include <vector>

#include "ops/losses/vocabulary.h"

namespace benday::loss_op {
namespace {

// Keeps a logarithm and its slope finite where a probability has rounded to 0.
constexpr double kLeastProbability = 1e-15;

using Steps = std::vector<const Node*>;

// The nodes that lead from the activation to the output, if they only move
// elements.
std::optional<Steps> Rearrangements(const Node& loss) {
  const Value activated = loss.input(kActivatedInput);
  if (!activated) return std::nullopt;
  Steps steps;
  for (Value value = loss.input(); value != activated;) {
    const Node* node = value.producer();
    if (node == nullptr) return std::nullopt;
    if (node->is(op::kReshape) || node->is(op::kTranspose) ||
        node->is(op::kSlice) || node->is(op::kGather)) {
      steps.push_back(node);
    } else if (!node->is(op::kCast) && !node->is(op::kMark)) {
      return std::nullopt;
    }
    value = node->input();
  }
  std::ranges::reverse(steps);
  return steps;
}

Value RearrangedLogits(OpBuilder b, const Node& loss, const Steps& steps) {
  Value logits = b.Widen(loss.input(kLogitsInput));
  if (const double scale = loss.attrs().GetFloat("scale", 1); scale != 1) {
    logits = b.Mul(logits, scale);
  }
  logits = b.Broadcast(logits, loss.input(kActivatedInput).shape());
  for (const Node* step : steps) {
    Values inputs = step->inputs();
    inputs[0] = logits;
    logits = b.builder().Clone(*step, inputs).Get(0);
  }
  return logits;
}

// The elements that one softmax normalises together.
struct Run {
  int64_t size;
  int64_t stride;
};

std::optional<int64_t> AxisOf(Run run, Value value) {
  const Ints strides = RowMajorStrides(value.shape());
  for (int64_t axis = 0; axis < value.rank(); ++axis) {
    if (value.dim(axis) == run.size && strides[axis] == run.stride) return axis;
  }
  return std::nullopt;
}

std::optional<Run> Follow(Run run, const Node& step) {
  if (step.is(op::kReshape)) return run;
  const std::optional<int64_t> from = AxisOf(run, step.input());
  if (!from) return std::nullopt;
  int64_t axis = *from;
  if (step.is(op::kTranspose)) {
    const Ints perm = step.attrs().GetInts("perm");
    axis = std::ranges::find(perm, axis) - perm.begin();
  } else if (step.is(op::kGather)) {
    const int64_t indexed = step.attrs().GetInt("axis");
    if (axis == indexed) return std::nullopt;
    if (axis > indexed) axis += step.input(1).rank() - 1;
  }
  if (step.output().dim(axis) != run.size) return std::nullopt;
  return Run{run.size, RowMajorStrides(step.output().shape())[axis]};
}

// None if the output has only some of the classes, or has them on no one axis.
std::optional<int64_t> SoftmaxAxis(const Node& loss, const Steps& steps) {
  const Shape& shape = loss.input(kActivatedInput).shape();
  int64_t axis = loss.attrs().GetInt("softmax_axis");
  if (axis < 0) axis += std::ssize(shape);
  if (axis < 0 || axis >= std::ssize(shape)) return std::nullopt;
  std::optional<Run> run = Run{shape[axis], RowMajorStrides(shape)[axis]};
  if (loss.attrs().GetBool("flattens")) run = Run{run->size * run->stride, 1};
  for (const Node* step : steps) {
    if (run) run = Follow(*run, *step);
  }
  return run ? AxisOf(*run, loss.input()) : std::nullopt;
}

Value BoundedLog(OpBuilder b, Value probabilities) {
  return b.Log(b.Max(probabilities, kLeastProbability));
}

}  // namespace

ClassLogits LogitsOfClasses(OpBuilder b, const Node& loss) {
  const std::string activation = loss.attrs().GetString("activation");
  if (activation != kSoftmax && activation != kLogSoftmax) {
    return {LogOdds(b, loss)};
  }
  if (const std::optional<Steps> steps = Rearrangements(loss)) {
    if (const std::optional<int64_t> axis = SoftmaxAxis(loss, *steps)) {
      return {RearrangedLogits(b, loss, *steps), axis};
    }
  }
  const Value output = b.Widen(loss.input());
  return {activation == kSoftmax ? BoundedLog(b, output) : output};
}

Value LogOdds(OpBuilder b, const Node& loss) {
  const std::string activation = loss.attrs().GetString("activation");
  if (activation == kSigmoid || activation == kLogSigmoid) {
    if (const std::optional<Steps> steps = Rearrangements(loss)) {
      return RearrangedLogits(b, loss, *steps);
    }
  }
  const Value output = b.Widen(loss.input());
  if (activation.empty()) return output;
  if (activation == kLogSoftmax || activation == kLogSigmoid) {
    return b.Sub(output, BoundedLog(b, b.Neg(b.Expm1(output))));
  }
  return b.Sub(BoundedLog(b, output), BoundedLog(b, b.Sub(1, output)));
}

}  // namespace benday::loss_op
