#include "ops/onnx/containers.h"

#include <algorithm>
#include <cstdint>
#include <iterator>
#include <vector>

#include "core/base/rounding.h"
#include "core/model/model.h"

namespace benday::onnx_ops {
namespace {

// Each element is a node or more, and each edit lists them all again.
constexpr int64_t kMaxLength = 4096;

bool IsSequence(Value value) { return ContainerKindOf(value) == kSequenceKind; }

bool RequireLength(OpBuilder b, int64_t length) {
  return Require(b, length <= kMaxLength, "a sequence can have at most ",
                 kMaxLength, " elements, not ", length);
}

Value Pack(OpBuilder b, const Values& elements) {
  RequireLength(b, std::ssize(elements));
  for (Value element : elements) {
    Require(b, !IsContainer(element) && element.dtype() == elements[0].dtype(),
            "the elements of a sequence must be tensors of one type");
  }
  return b.Emit(kContainerOp, elements, {{"kind", kSequenceKind}});
}

Values Unpack(OpBuilder b, Value sequence) {
  return Require(b, IsSequence(sequence),
                 "needs a sequence whose elements are known at compile time")
             ? sequence.producer()->inputs()
             : Values();
}

// A position in [-length, last], made non-negative. An absent one is `last`.
int64_t Position(OpBuilder b, Value given, int64_t length, int64_t last) {
  const int64_t position = given ? KnownInt(b, given, "the position") : last;
  Require(b, position >= -length && position <= last && last >= 0, "position ",
          position, " is out of range for a sequence of length ", length);
  return b.ok() && position < 0 ? position + length : position;
}

// The element type has no bearing until there are elements, which bring theirs.
Value SequenceEmpty(OpBuilder b, const Node& node) {
  TypeAttribute(b, node, "dtype", DType::kF32);
  return Pack(b, {});
}

Value SequenceConstruct(OpBuilder b, const Node& node) {
  return Pack(b, node.inputs());
}

Value SequenceLength(OpBuilder b, const Node& node) {
  return b.IntScalar(std::ssize(Unpack(b, node.input())));
}

Value SequenceAt(OpBuilder b, const Node& node) {
  const Values elements = Unpack(b, node.input());
  const int64_t length = std::ssize(elements);
  return elements.Get(Position(b, node.input(1), length, length - 1));
}

Value SequenceInsert(OpBuilder b, const Node& node) {
  Values elements = Unpack(b, node.input());
  const int64_t length = std::ssize(elements);
  const int64_t position = Position(b, node.input(2), length, length);
  if (b.ok()) elements.insert(elements.begin() + position, node.input(1));
  return Pack(b, elements);
}

Value SequenceErase(OpBuilder b, const Node& node) {
  Values elements = Unpack(b, node.input());
  const int64_t length = std::ssize(elements);
  const int64_t position = Position(b, node.input(1), length, length - 1);
  if (b.ok()) elements.erase(elements.begin() + position);
  return Pack(b, elements);
}

// `split` is a list of sizes, or one size for all but the last part.
Value SplitToSequence(OpBuilder b, const Node& node) {
  Value x = node.input();
  Value split = node.input(1);
  const int64_t axis = AxisOf(b, node, 0);
  const int64_t total = x.dim(axis);
  Ints sizes = split ? IntsFrom(b, node, 1, "split") : Ints{1};
  if (b.ok() && split.rank() == 0) {
    const int64_t chunk = sizes[0];
    if (!RequireExtent(b, chunk, 1, "split") ||
        !RequireLength(b, CeilDiv(total, chunk))) {
      return {};
    }
    sizes.assign(total / chunk, chunk);
    if (total % chunk != 0) sizes.push_back(total % chunk);
  }
  Values parts = SplitAxis(b, x, axis, sizes);
  if (!split && !node.attrs().GetBool("keepdims", true)) {
    for (Value& part : parts) part = DropAxes(b, part, {axis});
  }
  return Pack(b, parts);
}

Value ConcatFromSequence(OpBuilder b, const Node& node) {
  Values parts = Unpack(b, node.input());
  if (!Require(b, !parts.empty(), "the sequence is empty")) return {};
  const bool stacks = node.attrs().GetBool("new_axis");
  const int64_t axis =
      Axis(b, node.attrs().GetInt("axis"), parts[0].rank() + (stacks ? 1 : 0));
  for (Value& part : parts) {
    if (!stacks) break;
    part = b.Reshape(part, Join({Dims(part, 0, axis), {1}, Dims(part, axis)}));
  }
  return b.Concat(parts, axis);
}

// An input that is a tensor is given to every run of the body.
Values SequenceMap(OpBuilder b, const Node& node) {
  const size_t length = Unpack(b, node.input()).size();
  std::vector<Values> results(node.attrs().GetGraph("body")->outputs.size());
  for (size_t i = 0; i < length && b.ok(); ++i) {
    Values arguments = node.inputs();
    for (Value& argument : arguments) {
      if (!IsSequence(argument)) continue;
      const Values& elements = argument.producer()->inputs();
      Require(b, elements.size() == length, "the sequences differ in length");
      argument = elements.Get(i);
    }
    const Values outputs = Subgraph(b, node, "body", arguments);
    for (size_t j = 0; j < outputs.size(); ++j) {
      results[j].push_back(outputs[j]);
    }
  }
  Values sequences(results.size());
  std::ranges::transform(results, sequences.begin(),
                         [&](const Values& each) { return Pack(b, each); });
  return sequences;
}

// An optional that has a value is that value.
Value Optional(OpBuilder b, const Node& node) {
  return node.input() ? node.input()
                      : b.Emit(kContainerOp, {}, {{"kind", kNothingKind}});
}

bool HasElement(Value optional) {
  return optional && ContainerKindOf(optional) != kNothingKind;
}

Value OptionalHasElement(OpBuilder b, const Node& node) {
  return b.Scalar(DType::kBool, HasElement(node.input()) ? 1 : 0);
}

Value OptionalGetElement(OpBuilder b, const Node& node) {
  return HasElement(node.input()) ? node.input()
                                  : b.Fail("the optional is empty");
}

}  // namespace

OpDef ContainerDefinition() {
  return {.key = kContainerOp,
          .inputs = {0, kVariadic},
          .attributes = "kind:string",
          .infer = [](const Node&) { return Types{{DType::kBool, {}}}; },
          .decompose =
              [](Builder& b, const Node&) {
                return b.Fail(
                    "needs tensors, not a sequence, a map or an optional");
              },
          .takes_strings = true};
}

OnnxOps ContainerOps() {
  return {
      {"ConcatFromSequence", {1}, "axis:int new_axis:int?", ConcatFromSequence},
      {"Optional", {0, 1}, "", Optional},
      {"OptionalGetElement", {1}, "", OptionalGetElement},
      {"OptionalHasElement", {0, 1}, "", OptionalHasElement},
      {"SequenceAt", {2}, "", SequenceAt},
      {"SequenceConstruct", {1, kVariadic}, "", SequenceConstruct},
      {"SequenceEmpty", {0}, "dtype:int?", SequenceEmpty},
      {"SequenceErase", {1, 2}, "", SequenceErase},
      {"SequenceInsert", {2, 3}, "", SequenceInsert},
      {"SequenceLength", {1}, "", SequenceLength},
      {"SequenceMap", {1, kVariadic}, "body:graph", SequenceMap},
      {"SplitToSequence", {1, 2}, "axis:int? keepdims:int?", SplitToSequence},
  };
}

}  // namespace benday::onnx_ops
