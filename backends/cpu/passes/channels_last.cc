// Moves the channels of images to the last axis, where the kernels for
// convolutions and pools need them. The transposes back are pushed on through
// whatever does not care, so they cancel, and a network keeps one layout from
// its first convolution to its last, in both directions. Tokens have that
// layout already, so they become images and back without a copy.

#include <algorithm>
#include <array>
#include <cstdint>
#include <set>
#include <utility>

#include "backends/cpu/passes/passes.h"
#include "core/ir/op.h"
#include "core/ir/rewrite.h"
#include "core/plugin/pass.h"
#include "ops/composites/vocabulary.h"
#include "ops/convolution/window.h"
#include "ops/op_builder.h"

namespace benday::cpu {
namespace {

// For a list with an entry for each axis.
Ints MovedLast(Ints by_axis) {
  std::rotate(by_axis.begin() + 1, by_axis.begin() + 2, by_axis.end());
  return by_axis;
}

int64_t MovedAxis(int64_t axis, int rank) {
  if (axis == 0) return 0;
  return axis == 1 ? rank - 1 : axis - 1;
}

// Such a convolution is a product of some of the pixels with the filters.
bool IsPointwise(const Node& node) {
  return node.attrs().GetInt("groups") == 1 &&
         std::ranges::all_of(*WindowOf(node), [](const WindowAxis& axis) {
           return axis.kernel == 1 && axis.before == 0 && axis.after == 0;
         });
}

Value AsProduct(OpBuilder b, const Node& node, const Values& inputs,
                const Shape& shape) {
  const Window window = *WindowOf(node);
  const Shape image = ConvShapesOf(node).x;
  Shape seen = Field(window, &WindowAxis::count);
  seen.insert(seen.begin(), image[0]);
  seen.push_back(image[1]);
  Ints steps = Field(window, &WindowAxis::stride);
  steps.insert(steps.begin(), 1);
  steps.push_back(1);
  const Ints starts(steps.size());
  const bool sees_all = seen == MovedLast(image);

  const auto pixels = [&](Value x) {
    return b.Reshape(x, {x.size() / x.dim(-1), x.dim(-1)});
  };
  Value first = inputs[0];
  if (!sees_all && !node.is(op::kConvInputGrad)) {
    first = b.Slice(first, starts, seen, steps);
  }
  const Value second = inputs[1];
  if (node.is(op::kConvFilterGrad)) {
    return b.Reshape(b.MatMul(pixels(second), pixels(first), true), shape);
  }
  const Value filters = b.Reshape(second, {second.dim(0), second.dim(1)});
  const Value product =
      b.MatMul(pixels(first), filters, false, node.is(op::kConv));
  if (sees_all || node.is(op::kConv)) return b.Reshape(product, shape);
  return b.Unslice(b.Reshape(product, seen), starts, shape, steps);
}

// As resizing and padding do. Gathering channels would go element by element.
bool ReadsAlongAxis(const Node& node) {
  const bool by_list = (node.is(op::kGather) || node.is(op::kScatter)) &&
                       node.input(1).rank() == 1;
  return (by_list || node.is(op::kBlend) || node.is(op::kBlendGrad)) &&
         node.attrs().GetInt("axis") != 1;
}

bool Convolves(const Node& node) {
  return node.is(op::kConv) || node.is(op::kConvInputGrad) ||
         node.is(op::kConvFilterGrad);
}

// How many of its first inputs a node needs with their channels last.
int ImagesNeeded(const Node& node) {
  const bool pools = node.is(op::kMaxPool) || node.is(op::kMaxPoolGrad);
  if ((!pools && !Convolves(node)) || HasChannelsLast(node) ||
      node.output().dtype() == DType::kF64 || node.output().size() == 0 ||
      node.input(0).size() == 0 || node.input(1).size() == 0) {
    return 0;
  }
  return pools || node.is(op::kConvFilterGrad) ? node.input_count() : 1;
}

// Whether the node can pass the layout of that input on to its result.
bool PassesLayout(const Node& node, Value x) {
  if (node.output_count() != 1 || !node.regions().empty()) return false;
  const Value y = node.output();
  if (node.is(op::kReshape)) {  // Of the pixels alone.
    return std::min(x.rank(), y.rank()) > 2 && x.dim(0) == y.dim(0) &&
           x.dim(1) == y.dim(1);
  }
  if (x.rank() != y.rank()) return false;
  return node.def().elementwise
             ? x.size() == y.size()
             : node.is(op::kConcat) || node.is(op::kSlice) ||
                   node.is(op::kUnslice) || ReadsAlongAxis(node);
}

bool MovesChannelsFirst(const Node& node) {
  return node.is(op::kTranspose) && node.output().rank() > 2 &&
         MovedLast(node.attrs().GetInts("perm")) ==
             AllAxes(node.output().rank());
}

class Layouts {
 public:
  // Finds where the model makes images of tokens, whose channels are last.
  void FindSources(const Graph& graph) {
    std::set<const Node*> wanted;
    for (const Node* node = graph.last_node(); node != nullptr;
         node = node->previous()) {
      const bool is_wanted = wanted.contains(node);
      if (is_wanted && MovesChannelsFirst(*node)) leaving_.insert(node);
      // A layer's weight stays on the right, where it can be packed or coded.
      if (is_wanted && node->is(op::kMatMul) && node->output().rank() == 3 &&
          node->input(1).rank() == 3) {
        products_to_turn_.insert(node);
      }
      for (int i = 0; i < node->input_count(); ++i) {
        if (i < ImagesNeeded(*node) ||
            (is_wanted && PassesLayout(*node, node->input(i)))) {
          wanted.insert(node->input(i).producer());
        }
      }
    }
  }

  Value Convert(OpBuilder b, const Node& node) {
    if (node.is(op::kMatMul)) return Multiply(b, node);
    const int images = ImagesNeeded(node);
    if (images == 0) return Follow(b, node);
    const Value y = node.output();
    const bool gives_filters = node.is(op::kConvFilterGrad);
    Values inputs = node.inputs();
    for (int i = 0; i < images; ++i) inputs[i] = Enter(b, inputs[i], y.rank());
    const Shape shape = gives_filters ? y.shape() : MovedLast(y.shape());
    Attributes attrs = node.attrs();
    attrs.Set("channels_last", 1);
    if (attrs.Has("shape")) attrs.Set("shape", shape);
    const Value result = Convolves(node) && IsPointwise(node)
                             ? AsProduct(b, node, inputs, shape)
                             : b.Emit(node.op(), inputs, attrs);
    return gives_filters ? result : Leave(b, result);
  }

 private:
  bool IsLeaving(Value value) const {
    return leaving_.contains(value.producer());
  }

  Value Enter(OpBuilder b, Value x, int rank) const {
    if (IsLeaving(x) && x.rank() == rank) return x.producer()->input();
    Shape shape = x.shape();
    shape.insert(shape.begin(), rank - x.rank(), 1);
    return b.MoveAxis(b.Reshape(x, shape), 1, rank - 1);
  }

  Value Leave(OpBuilder b, Value x) {
    const Value y = b.MoveAxis(x, x.rank() - 1, 1);
    if (y) leaving_.insert(y.producer());
    return y;
  }

  // With its pixels on one axis, an image is a matrix in either layout.
  Value Multiply(OpBuilder b, const Node& node) {
    Values factors = node.inputs();
    std::array transposed = {node.attrs().GetBool("transpose_a"),
                             node.attrs().GetBool("transpose_b")};
    for (const int i : {0, 1}) {
      const Value image = BeforeReshapes(factors[i]);
      Shape shape = factors[i].shape();
      if (!IsLeaving(image) || shape.end()[-2] != image.dim(1) ||
          ElementCount(Shape(shape.begin(), shape.end() - 2)) != image.dim(0)) {
        continue;
      }
      std::swap(shape.back(), shape.end()[-2]);
      factors[i] = b.Reshape(Enter(b, image, image.rank()), shape);
      transposed[i] = !transposed[i];
    }
    if (products_to_turn_.erase(&node) > 0) {
      return Leave(
          b, b.MatMul(factors[1], factors[0], !transposed[1], !transposed[0]));
    }
    if (factors == node.inputs()) return {};
    return b.MatMul(factors[0], factors[1], transposed[0], transposed[1]);
  }

  // Runs a node that reads a converted image in that image's layout.
  Value Follow(OpBuilder b, const Node& node) {
    const bool reduces = node.is(op::kReduceSum) || node.is(op::kReduceMax);
    if (std::ranges::none_of(node.inputs(), [&](Value input) {
          return IsLeaving(input) && (reduces || PassesLayout(node, input));
        })) {
      return {};
    }
    const int rank = node.output().rank();
    if (node.is(op::kReshape)) {
      return Leave(b, b.Reshape(Enter(b, node.input(), node.input().rank()),
                                MovedLast(node.output().shape())));
    }
    Attributes attrs = node.attrs();
    if (reduces) {
      Ints axes = attrs.GetInts("axes");
      for (int64_t& axis : axes) axis = MovedAxis(axis, rank);
      std::ranges::sort(axes);
      // What is left is small, and its readers may be updates.
      return b.MoveAxis(b.Reduce(node.op(), Enter(b, node.input(), rank), axes),
                        rank - 1, 1);
    }
    if (ReadsAlongAxis(node)) {
      attrs.Set("axis", MovedAxis(attrs.GetInt("axis"), rank));
      Values inputs = node.inputs();
      inputs[0] = Enter(b, inputs[0], rank);
      if (node.is(op::kScatter)) inputs[2] = Enter(b, inputs[2], rank);
      return Leave(b, b.Emit(node.op(), inputs, attrs));
    }
    if (node.is(op::kConcat)) {
      attrs.Set("axis", MovedAxis(attrs.GetInt("axis"), rank));
    } else if (node.is(op::kSlice) || node.is(op::kUnslice)) {
      for (const auto& [name, unused] : node.attrs()) {
        attrs.Set(name, MovedLast(attrs.GetInts(name)));
      }
    }
    Values inputs = node.inputs();
    for (Value& input : inputs) {
      if (input.rank() > 0) input = Enter(b, input, rank);
    }
    return Leave(b, b.Emit(node.op(), inputs, attrs));
  }

  std::set<const Node*> leaving_;  // The transposes back to channels first.
  std::set<const Node*> products_to_turn_;  // To give their channels last.
};

absl::StatusOr<bool> Run(Program& program, const PassContext& context) {
  Layouts layouts;
  ABSL_RETURN_IF_ERROR(ForEachGraph(*program.graph, [&](const Graph& graph) {
                         layouts.FindSources(graph);
                         return false;
                       }).status());
  const RewriteRule rule = {.replace = [&](Builder& b, const Node& node) {
    return layouts.Convert(b, node);
  }};
  return Rewrite(context.registry, *program.graph, {rule});
}

}  // namespace

void AddChannelsLast(Registry& registry) {
  // Before lowering, which would decompose the pools.
  registry.AddPass({.name = "cpu_channels_last",
                    .section = Section::kLower,
                    .before = {"lower?"},
                    .run = Run,
                    .backend = kBackend,
                    .summary = "Moves the channels of images last"});
}

}  // namespace benday::cpu
