// Lets products and convolutions read frozen weights as they are stored.
//
// `cpu_pack_weights` chooses a weight's form, while the step is still one flat
// graph. It gives each reader its own steps back to the plain weight, which go
// wherever later passes take that reader. `cpu_read_packed` then drops them for
// the readers that can do without.

#include <algorithm>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "backends/cpu/backend.h"
#include "backends/cpu/convolution/convolution.h"
#include "backends/cpu/forms.h"
#include "backends/cpu/kernels/halves.h"
#include "backends/cpu/kernels/kernels.h"
#include "backends/cpu/passes/passes.h"
#include "core/ir/rewrite.h"
#include "ops/composites/vocabulary.h"
#include "ops/convolution/window.h"
#include "ops/op_builder.h"

namespace benday::cpu {
namespace {

// Whether a product can do it to a weight as it reads.
bool WidensOrReshapes(const Node& node) {
  return node.is(op::kReshape) ||
         (node.is(op::kCast) && IsHalf(node.input().dtype()) && IsF32(node));
}

// Whether `factor` is `weight` as one matrix.
bool IsSameMatrix(Value factor, Value weight) {
  return HasForm(weight.type(), kPanels) &&
         AsMatrix(weight.shape()) == Shape{factor.dim(-2), factor.dim(-1)};
}

struct Reader {
  Use use;
  Value seen;
  std::string_view form;  // That suits it best, or empty if it can take none.
};

std::string_view FormFor(const Use& use, Value seen, Value weight) {
  if (use.user == nullptr || use.index != 1 || use.user->output().size() == 0)
    return {};
  const Node& node = *use.user;
  if ((node.is(op::kMatMul) || node.is(op::kLinearCrossEntropy)) &&
      IsSameMatrix(seen, weight)) {
    return node.attrs().GetBool("transpose_b") ? kTransposedPanels : kPanels;
  }
  return node.is(op::kConv) && seen == weight && TakesPackedFilters(node)
             ? kTapPanels
             : "";
}

void FindReaders(Value seen, Value weight, std::vector<Reader>& readers) {
  for (const Use& use : seen.uses()) {
    if (use.user != nullptr && WidensOrReshapes(*use.user)) {
      FindReaders(use.user->output(), weight, readers);
    } else {
      readers.push_back({use, seen, FormFor(use, seen, weight)});
    }
  }
}

// That of the forward pass. A product can take the other's panels too.
std::string_view ChooseForm(const std::vector<Reader>& readers) {
  const bool of_filters = readers[0].form == kTapPanels;
  if (std::ranges::any_of(readers, [&](const Reader& reader) {
        return reader.form.empty() || (reader.form == kTapPanels) != of_filters;
      })) {
    return {};
  }
  return std::ranges::min_element(readers, {},
                                  [](const Reader& reader) {
                                    return reader.use.user->origin().role;
                                  })
      ->form;
}

// Gives `reader` what it saw, by nodes of its own.
void Unpack(OpBuilder b, Value weight, const std::string& form,
            const Reader& reader) {
  Graph& graph = b.builder().graph();
  Node* user = reader.use.user;
  b.builder().InsertBefore(user);
  b.builder().set_origin(user != nullptr ? user->origin() : Origin());
  Value plain =
      form.empty() ? weight : b.Emit(kUnpack, weight, {{"form", form}});
  plain = b.Reshape(b.Cast(plain, reader.seen.dtype()), reader.seen.shape());
  if (!b.ok()) return;
  if (user != nullptr) return graph.SetInput(user, reader.use.index, plain);
  std::vector<Result> results = graph.results();
  results[reader.use.index].value = plain;
  graph.SetResults(std::move(results));
}

absl::StatusOr<bool> PackWeights(Program& program, const PassContext& context) {
  Graph& graph = *program.graph;
  Builder b(context.registry, graph);
  bool changed = false;
  for (const Value weight : graph.parameters()) {
    if (!weight.is(VariableKind::kFrozen)) continue;
    std::vector<Reader> readers;
    FindReaders(weight, weight, readers);
    if (readers.empty()) continue;
    // oneDNN packs for itself.
    const Node* first = readers[0].use.user;
    const bool is_ours =
        !LeavesToOneDnn(context.backend, DType::kF32) &&
        (readers[0].form.empty() || !MultipliesNarrow(context.backend, *first));
    const std::string form = weight.variable()->form.value_or(
        std::string(is_ours ? ChooseForm(readers) : ""));
    graph.SetVariable(weight, {.kind = VariableKind::kFrozen, .form = form});
    for (const Reader& reader : readers) {
      if (form.empty() && (reader.form.empty() || !IsHalf(weight.dtype())))
        continue;
      Unpack(b, weight, form, reader);
      changed = true;
    }
  }
  ABSL_RETURN_IF_ERROR(b.status());
  if (changed) graph.EraseUnused();
  return changed;
}

Value MultiplyAsStored(OpBuilder b, const Node& product) {
  if (product.attrs().Has("form") || product.output().size() == 0) return {};
  // As it lies, bf16 is rounded already.
  if (product.input(1).dtype() == DType::kBF16 && IsFactor(product, 1) &&
      !BeforeReshapes(product.input(1)).producer())
    return {};
  const std::optional<Stored> stored = StoredBehind(product.input(1));
  if (!stored || (IsPaired(stored->form) && !product.attrs().GetBool("rounds")))
    return {};
  Values inputs = product.inputs();
  if (!IsFactor(product, 0)) inputs[0] = b.Widen(inputs[0]);
  inputs[1] = b.Reshape(stored->weight, inputs[1].shape());
  return b.Cast(b.Emit(product.is(kMatMulMul) ? kMatMulMul : kMatMulAdd, inputs,
                       Attributes(product.attrs()).Set("form", stored->form)),
                product.output().dtype());
}

Value ConvolveAsStored(OpBuilder b, const Node& conv) {
  const Node* unpack = conv.input(1).producer();
  if (unpack == nullptr || !unpack->is(kUnpack) ||
      unpack->attrs().GetString("form") != kTapPanels ||
      !TakesPackedFilters(conv)) {
    return {};
  }
  return b.Emit(kPackedConv, {conv.input(0), unpack->input()}, conv.attrs());
}

absl::StatusOr<bool> ReadPacked(Program& program, const PassContext& context) {
  return Rewrite(context.registry, *program.graph,
                 {{op::kMatMul, MultiplyAsStored},
                  {kMatMulAdd, MultiplyAsStored},
                  {kMatMulMul, MultiplyAsStored},
                  {op::kConv, ConvolveAsStored}});
}

absl::StatusOr<Types> InferReorder(const Node& node) {
  const TensorType& type = node.input().type();
  if (HasForm(type, node.attrs().GetString("form"))) return Types{type};
  return Invalid(type.ToString(), " has no such form");
}

absl::StatusOr<Types> InferPackedConv(const Node& node) {
  const Value x = node.input(0);
  const Value filters = node.input(1);
  if (x.dtype() != DType::kF32 || !HasForm(filters.type(), kTapPanels) ||
      x.rank() != filters.rank() || x.dim(-1) != filters.dim(1) ||
      !HasChannelsLast(node) || node.attrs().GetInt("groups") != 1) {
    return Invalid("cannot convolve ", x.type().ToString(), " with packed ",
                   filters.type().ToString());
  }
  ABSL_ASSIGN_OR_RETURN(const Window window, WindowOf(node));
  Shape shape = Field(window, &WindowAxis::count);
  shape.insert(shape.begin(), x.dim(0));
  shape.push_back(filters.dim(0));
  return Types{{DType::kF32, shape}};
}

Value PlainConv(OpBuilder b, const Node& node) {
  const Value filters =
      b.Emit(kUnpack, node.input(1), {{"form", std::string(kTapPanels)}});
  return b.Emit(op::kConv, {node.input(0), filters}, node.attrs());
}

}  // namespace

std::optional<Stored> StoredBehind(Value factor) {
  Value source = factor;
  while (source.producer() != nullptr && WidensOrReshapes(*source.producer())) {
    source = source.producer()->input();
  }
  if (!IsSameMatrix(factor, source)) return std::nullopt;
  const Node* producer = source.producer();
  if (producer != nullptr && producer->is(kUnpack)) {
    const std::string form = producer->attrs().GetString("form");
    if (form == kTapPanels) return std::nullopt;
    return Stored{producer->input(), form};
  }
  const bool is_weight = producer == nullptr || producer->is(op::kLoad);
  if (!is_weight || !IsHalf(source.dtype())) return std::nullopt;
  return Stored{source, ""};
}

void AddWeightPacking(Registry& registry) {
  for (const std::string_view key : {kPack, kUnpack}) {
    registry.AddOp({.key = std::string(key),
                    .attributes = "form:string",
                    .infer = InferReorder,
                    .exact = true});
    AddKernel(registry, key, PrepareReorder);
  }
  registry.AddOp({.key = std::string(kPackedConv),
                  .inputs = {2},
                  .attributes = "strides:ints dilations:ints pads_before:ints "
                                "pads_after:ints groups:int channels_last:int",
                  .infer = InferPackedConv,
                  .decompose = PlainConv,
                  .per_example = true,
                  .effort = Effort::kProduct});
  registry.AddPass(
      {.name = "cpu_pack_weights",
       .section = Section::kLower,
       .after = {kOtherPasses, "cpu_channels_last", "lower?",
                 "simplify_lowered?"},
       .run = PackWeights,
       .backend = kBackend,
       .required = true,
       .summary = "Chooses the order in which each frozen weight is stored"});
  registry.AddPass(
      {.name = "cpu_read_packed",
       .section = Section::kBackend,
       .after = {"cpu_share_gelu", "cpu_fold_adds", "cpu_fold_updates",
                 "cpu_pack_attention"},
       .before = {"cpu_expand"},
       .run = ReadPacked,
       .backend = kBackend,
       .summary =
           "Has products and convolutions read packed weights as they are"});
}

}  // namespace benday::cpu
