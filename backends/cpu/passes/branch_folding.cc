// Folds a product of few terms, as that of a low-rank branch is, into the deep
// one that it is added to. Alone, it would spend most of its time on reading
// and writing their sum.

#include <cstdint>
#include <initializer_list>

#include "backends/cpu/passes/passes.h"
#include "core/ir/rewrite.h"
#include "ops/op_builder.h"
#include "ops/regions.h"

namespace benday::cpu {
namespace {

constexpr int64_t kHighestRank = 64;

// Fewer rows have kernels that pack nothing.
constexpr int64_t kFewestRows = 17;

bool CanShareATile(const Node& product) {
  const Terms terms(product);
  const Value b = product.input(1);
  return HasF32Elements(product) && terms.factor == 0 && terms.branch == 0 &&
         !product.attrs().GetBool("transpose_a") &&
         (product.is(kCodedMatMul) || b.size() == b.dim(-2) * b.dim(-1)) &&
         product.output().size() >= kFewestRows * product.output().dim(-1);
}

// The kernel reads u as it lies, so that must be rounded already.
bool IsBranchOf(const Node& branch, const Node& layer) {
  const bool rounds = layer.attrs().GetBool("rounds");
  const Value u = branch.input(0);
  return !branch.is(kCodedMatMul) && !branch.attrs().Has("form") &&
         branch.attrs().GetBool("rounds") == rounds &&
         u.dtype() == (rounds ? DType::kBF16 : DType::kF32) &&
         u.dim(-1) <= kHighestRank && u.dim(-1) < layer.input(0).dim(-1);
}

// The product that `outer` adds to its own, if nothing else reads that.
const Node* InnerProduct(const Node& outer) {
  const int addend = Terms(outer).addend;
  for (const op::Key key : {op::kMatMul, kMatMulAdd, kCodedMatMul}) {
    const Node* inner =
        addend > 0 ? SourceOf(outer, addend, key, /*sole=*/true) : nullptr;
    if (inner != nullptr) return inner;
  }
  return nullptr;
}

Value Fold(OpBuilder b, const Node& outer) {
  const Node* inner = InnerProduct(outer);
  if (inner == nullptr || !CanShareATile(outer) || !CanShareATile(*inner) ||
      inner->output().dim(-1) != outer.output().dim(-1) ||
      (Terms(outer).bias > 0 && Terms(*inner).bias > 0)) {
    return {};
  }
  const bool is_outside = IsBranchOf(outer, *inner);
  if (!is_outside && !IsBranchOf(*inner, outer)) return {};
  const Node& layer = is_outside ? *inner : outer;
  const Node& branch = is_outside ? outer : *inner;

  Values inputs = Part(layer.inputs(), 0, Terms(layer).first);
  for (const Node* product : {&outer, inner}) {
    const int bias = Terms(*product).bias;
    if (bias > 0) inputs.push_back(product->input(bias));
  }
  if (const int addend = Terms(*inner).addend; addend > 0) {
    inputs.push_back(b.Reshape(inner->input(addend), layer.output().shape()));
  }
  for (const Value factor : Part(branch.inputs(), 0, 2)) {
    inputs.push_back(
        b.Reshape(factor, {factor.size() / factor.dim(-1), factor.dim(-1)}));
  }
  Attributes attrs = layer.attrs();
  attrs.Set("branch", 1);
  if (branch.attrs().GetBool("transpose_b")) attrs.Set("transpose_branch", 1);
  b.builder().set_origin(layer.origin());
  return b.Reshape(
      b.Emit(layer.is(kCodedMatMul) ? kCodedMatMul : kMatMulAdd, inputs, attrs),
      outer.output().shape());
}

absl::StatusOr<bool> Run(Program& program, const PassContext& context) {
  return Rewrite(context.registry, *program.graph,
                 {{kMatMulAdd, Fold}, {kCodedMatMul, Fold}});
}

}  // namespace

void AddBranchFolding(Registry& registry) {
  registry.AddPass(
      {.name = "cpu_fold_branches",
       .section = Section::kBackend,
       .after = {"cpu_read_codes", "cpu_read_packed"},
       .before = {"cpu_expand"},
       .run = Run,
       .backend = kBackend,
       .summary =
           "Sums a low-rank branch in the tiles of its layer's product"});
}

}  // namespace benday::cpu
