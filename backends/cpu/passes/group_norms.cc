// Writes the group and instance normalisations of a convolutional network with
// sums over each channel's pixels, as batch normalisation is. As rows of
// layer_norm, they would need the images transposed there and back.

#include <algorithm>
#include <cstdint>
#include <optional>
#include <vector>

#include "backends/cpu/passes/passes.h"
#include "core/base/status.h"
#include "core/plugin/pass.h"
#include "ops/convolution/vocabulary.h"
#include "ops/op_builder.h"

namespace benday::cpu {
namespace {

// Whether the node gives its pixels with the channels last, if it gets them so.
bool KeepsLayout(const Node& node) {
  return !node.is(op::kTranspose) && !node.is(op::kMatMul) &&
         node.regions().empty();
}

// A normalisation, and the scales and shifts of whole channels that follow it.
struct GroupNorm {
  struct Step {
    Value operand;
    int rank;  // Of what it meets.
    bool scales;
  };

  const Node* rows;
  Value image;
  std::vector<Step> steps;
  Value result;
};

// Whether `operand` is the same for all pixels of a channel, where it meets
// `view`, a reshape of the image.
bool IsPerChannel(Value operand, Value view, Value image) {
  const int missing = view.rank() - operand.rank();
  if (view.rank() < 2 || missing < 0 || view.dim(0) != image.dim(0) ||
      image.dim(1) % view.dim(1) != 0) {
    return false;
  }
  const Shape& shape = operand.shape();
  return std::all_of(shape.begin() + std::max(2 - missing, 0), shape.end(),
                     [](int64_t size) { return size == 1; });
}

// Takes in the only reader of the result, if it can.
bool Extend(GroupNorm& norm) {
  if (!norm.result.has_one_use()) return false;
  const Use use = norm.result.uses()[0];
  const Node* reader = use.user;
  if (reader == nullptr ||
      reader->origin().placement != norm.rows->origin().placement) {
    return false;
  }
  if (!reader->is(op::kReshape)) {
    if (!reader->is(op::kMul) && !reader->is(op::kAdd)) return false;
    const Value operand = reader->input(1 - use.index);
    if (reader->output().type() != norm.result.type() ||
        !IsPerChannel(operand, norm.result, norm.image)) {
      return false;
    }
    norm.steps.push_back({operand, norm.result.rank(), reader->is(op::kMul)});
  }
  norm.result = reader->output();
  return true;
}

std::optional<GroupNorm> Match(const Node& node) {
  if (!node.is(op::kLayerNorm) || !HasF32Elements(node)) return std::nullopt;
  const Value rows = node.input();
  const Value image = BeforeReshapes(rows);
  if (rows.rank() != 3 || image.rank() < 3 || image.dim(0) != rows.dim(0) ||
      image.dim(1) % rows.dim(1) != 0 || SplatOf(node.input(1)) != 1.0 ||
      SplatOf(node.input(2)) != 0.0 || !node.output(1).uses().empty() ||
      !node.output(2).uses().empty()) {
    return std::nullopt;
  }
  GroupNorm norm = {.rows = &node, .image = image, .result = node.output()};
  while (Extend(norm)) continue;
  return norm;
}

// From [items, groups, 1...] to [items, channels, 1...].
Value ForEachChannel(OpBuilder b, Value of_groups, Value image) {
  const int64_t items = of_groups.dim(0);
  const int64_t groups = of_groups.dim(1);
  Shape shape(image.rank(), 1);
  shape[0] = items;
  shape[1] = image.dim(1);
  return b.Reshape(b.Broadcast(b.Reshape(of_groups, {items, groups, 1}),
                               {items, groups, shape[1] / groups}),
                   shape);
}

Value GroupMeans(OpBuilder b, Value image, int64_t groups) {
  Ints pixels = AllAxes(image.rank());
  pixels.erase(pixels.begin(), pixels.begin() + 2);
  const Value by_group =
      b.Reshape(b.ReduceMean(image, pixels),
                {image.dim(0), groups, image.dim(1) / groups});
  return ForEachChannel(b, b.ReduceMean(by_group, {2}), image);
}

Value ByChannels(OpBuilder b, const GroupNorm& norm) {
  const int64_t groups = norm.rows->input().dim(1);
  const Value mean = GroupMeans(b, norm.image, groups);
  // The mean gets its gradient through the shift, by a term that is zero, which
  // saves summing a whole image for it.
  const Value fixed_mean = b.StopGradient(mean);
  const Value centred = b.Sub(norm.image, fixed_mean);
  const Value variance = GroupMeans(b, b.Square(centred), groups);
  Value gain =
      b.Div(1, b.Sqrt(b.Add(variance, norm.rows->attrs().GetFloat("epsilon"))));
  Value shift = b.Mul(b.Sub(fixed_mean, mean), b.StopGradient(gain));
  for (const GroupNorm::Step& step : norm.steps) {
    const Value operand =
        ForEachChannel(b, WithRank(b, step.operand, step.rank), norm.image);
    if (step.scales) gain = b.Mul(gain, operand);
    shift = step.scales ? b.Mul(shift, operand) : b.Add(shift, operand);
  }
  return b.Reshape(b.Add(b.Mul(centred, gain), shift), norm.result.shape());
}

absl::StatusOr<bool> Run(Program& program, const PassContext& context) {
  Graph& graph = *program.graph;
  std::vector<bool> gives_pixels(graph.node_count());
  std::vector<Node*> norms;
  for (Node* node : graph.nodes()) {
    const auto is_pixels = [&](Value x) {
      return x.producer() != nullptr && gives_pixels[x.producer()->id()];
    };
    const bool gives =
        node->is(op::kConv) || node->is(op::kConvInputGrad) ||
        (KeepsLayout(*node) && std::ranges::any_of(node->inputs(), is_pixels));
    gives_pixels[node->id()] = gives;
    if (gives && node->is(op::kLayerNorm)) norms.push_back(node);
  }

  Builder b(context.registry, graph);
  bool changed = false;
  for (const Node* node : norms) {
    const std::optional<GroupNorm> norm = Match(*node);
    if (!norm) continue;
    b.InsertBefore(norm->result.producer());
    b.set_origin(node->origin());
    const Value y = ByChannels(b, *norm);
    ABSL_RETURN_IF_ERROR(b.status());
    graph.ReplaceAllUses(norm->result, y);
    changed = true;
  }
  if (changed) graph.EraseUnused();
  return changed;
}

}  // namespace

void AddGroupNorms(Registry& registry) {
  registry.AddPass({.name = "cpu_open_group_norms",
                    .section = Section::kRecognize,
                    .after = {"recognize_layer_norm?", "recognize_decoder?"},
                    .before = {"simplify_recognized?"},
                    .run = Run,
                    .backend = kBackend,
                    .summary = "Writes group and instance norms with sums over "
                               "pixels, so that images keep their layout"});
}

}  // namespace benday::cpu
