#include "patterns/cut.h"

#include <algorithm>
#include <cstdint>
#include <initializer_list>
#include <numeric>
#include <optional>
#include <string>
#include <utility>

#include "core/ir/alias_analysis.h"
#include "ops/composites/vocabulary.h"
#include "ops/graphcore/vocabulary.h"
#include "patterns/serialize_matmul/vocabulary.h"

namespace benday {
namespace {

bool IsOneOf(const Node& node, std::initializer_list<op::Key> keys) {
  return std::ranges::count(keys, node.op()) > 0;
}

int64_t SizeBefore(Value value, int64_t axis) {
  return ElementCount(absl::MakeConstSpan(value.shape()).first(axis));
}

Cut OfOneInput(const Node& node, int input, int64_t axis, int64_t output) {
  Cut cut = {Ints(node.input_count(), Cut::kWhole), output};
  cut.inputs[input] = axis;
  return cut;
}

// For operands that broadcast; `from_end` is negative.
std::optional<Cut> OfAllInputs(const Node& node, int input, int64_t from_end) {
  const int64_t extent = node.input(input).dim(from_end);
  for (Value output : node.outputs()) {
    if (output.rank() != node.output().rank() ||
        output.dim(from_end) != extent) {
      return std::nullopt;
    }
  }
  Cut cut = {{}, node.output().rank() + from_end};
  for (Value operand : node.inputs()) {
    cut.inputs.push_back(
        operand.dim(from_end) == 1 ? Cut::kWhole : operand.rank() + from_end);
  }
  return cut;
}

std::optional<Cut> ThroughProduct(const Node& node, int input, int64_t axis) {
  const int64_t from_end = axis - node.input(input).rank();
  if (from_end < -2) return OfAllInputs(node, input, from_end);
  const bool transposed =
      node.attrs().GetBool(input == 0 ? "transpose_a" : "transpose_b");
  const int64_t kept = input == 0 ? -2 : -1;  // Rows, or columns.
  if ((transposed ? -3 - from_end : from_end) != kept) return std::nullopt;
  return OfOneInput(node, input, axis, node.output().rank() + kept);
}

std::optional<Cut> ThroughGather(const Node& node, int input, int64_t axis) {
  const int64_t indexed = node.attrs().GetInt("axis");
  if (input == 1) return OfOneInput(node, 1, axis, indexed + axis);
  if (axis == indexed) return std::nullopt;
  return OfOneInput(node, 0, axis,
                    axis < indexed ? axis : axis + node.input(1).rank() - 1);
}

// Where `axis` of the first input ends up, in a node that reads the others
// whole.
std::optional<int64_t> OutputAxis(const Node& node, int64_t axis,
                                  int64_t count) {
  const Value x = node.input();
  const Value y = node.output();
  const Attributes& attrs = node.attrs();
  if (node.is(op::kReshape)) {
    for (int64_t to = 0; to < y.rank(); ++to) {
      if (SizeBefore(y, to) == SizeBefore(x, axis) && y.dim(to) % count == 0) {
        return to;
      }
    }
    return std::nullopt;
  }
  if (node.is(op::kTranspose)) {
    const Ints perm = attrs.GetInts("perm");
    return std::ranges::find(perm, axis) - perm.begin();
  }
  if (node.is(op::kBroadcast)) return axis + y.rank() - x.rank();
  if (node.is(op::kL1Loss)) return attrs.GetBool("total") ? Cut::kSummed : axis;

  const OpDef& def = node.def();
  bool kept = false;
  if (node.is(op::kMark)) {
    kept = !attrs.Has("watched");
  } else if (def.reduces) {
    kept = std::ranges::count(attrs.GetInts("axes"), axis) == 0;
    if (!kept && node.is(op::kReduceSum)) return Cut::kSummed;
  } else if (IsOneOf(node, {op::kSlice, op::kUnslice})) {
    kept = x.dim(axis) == y.dim(axis) && attrs.GetInts("steps")[axis] == 1;
  } else if (node.is(op::kDropout)) {
    kept = SizeBefore(x, axis) == 1;  // An offset reaches adjacent draws only.
  } else {
    kept = (def.rowwise && axis < x.rank() - 1) ||
           (def.per_example && axis == 0) ||
           (IsView(node) && x.type() == y.type());
  }
  return kept ? std::optional(axis) : std::nullopt;
}

// How many random values a slice draws.
int64_t DrawCount(const Node& node, int64_t slices) {
  if (!node.is(op::kAttention)) return node.output().size() / slices;
  const Value q = node.input(0);
  return q.dim(0) / slices * q.dim(2) * q.dim(1) * node.input(1).dim(1);
}

}  // namespace

std::optional<Cut> FollowCut(const Node& node, int input, int64_t axis,
                             int64_t count) {
  if (node.input(input).size() == 0) return std::nullopt;
  if (node.def().elementwise ||
      (node.is(op::kRotary) && axis + 1 < node.input(input).rank())) {
    return OfAllInputs(node, input, axis - node.input(input).rank());
  }
  if (IsOneOf(node, {op::kMatMul, op::kSlicedMatMul})) {
    return ThroughProduct(node, input, axis);
  }
  if (node.is(op::kGather)) return ThroughGather(node, input, axis);
  if (node.is(op::kConcat) && axis != node.attrs().GetInt("axis")) {
    return Cut{Ints(node.input_count(), axis), axis};
  }
  if (node.is(op::kCrossEntropy) && axis == 0) return Cut{{0, 0}, 0};
  if (node.is(op::kAttention) && axis == 0) return OfAllInputs(node, input, -4);
  if (input != 0) return std::nullopt;
  const std::optional<int64_t> output = OutputAxis(node, axis, count);
  if (!output) return std::nullopt;
  return OfOneInput(node, 0, axis, *output);
}

Value SliceOf(OpBuilder b, Value value, int64_t axis, SliceIndex slice) {
  if (axis == Cut::kWhole) return value;
  const int64_t size = value.dim(axis) / slice.count;
  return b.SliceAxis(value, axis, slice.index * size, size);
}

Values EmitSlice(Builder& b, const Node& node, const Cut& cut, Values inputs,
                 SliceIndex slice) {
  Attributes attrs = node.attrs();
  Shape shape = node.output().shape();
  if (cut.output != Cut::kSummed) shape[cut.output] /= slice.count;
  for (const char* name : {"shape", "sizes"}) {
    if (attrs.Has(name)) attrs.Set(name, shape);
  }
  if (IsOneOf(node, {op::kRandom, op::kDropout}) ||
      (node.is(op::kAttention) && attrs.GetFloat("ratio") > 0)) {
    attrs.Set("offset", attrs.GetInt("offset") +
                            slice.index * DrawCount(node, slice.count));
  }
  // A product keeps as many of its own slices as still fit.
  if (node.is(op::kSlicedMatMul) && attrs.GetString("cut") != "k") {
    const int64_t extent = shape.end()[attrs.GetString("cut") == "m" ? -2 : -1];
    attrs.Set("slices", std::gcd(attrs.GetInt("slices"), extent));
  }
  return b.EmitAll(node.op(), std::move(inputs), std::move(attrs),
                   node.regions());
}

}  // namespace benday
