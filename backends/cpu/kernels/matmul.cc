// Kernels for matmul, the ops that have more folded into it, and dequantize.

#include <algorithm>
#include <cstdint>
#include <memory>
#include <optional>

#include "backends/cpu/gemm/coded_weight.h"
#include "backends/cpu/gemm/gemm.h"
#include "backends/cpu/kernels/factors.h"
#include "backends/cpu/kernels/halves.h"
#include "backends/cpu/kernels/kernels.h"
#include "backends/cpu/kernels/stored_factor.h"
#include "backends/cpu/threads.h"
#include "backends/host/geometry.h"
#include "backends/host/scratch.h"
#include "backends/host/strided.h"
#include "core/base/dtype.h"
#include "core/base/rounding.h"
#include "core/base/status.h"
#include "ops/regions.h"
#include "ops/vocabulary.h"

namespace benday::cpu {
namespace {

// If every matrix of a meets the same b, they are one tall matrix.
host::MatMulGeometry GeometryOf(const Node& node) {
  if (node.is(kCodedMatMul)) {
    Graph graph;
    const Value a = node.input();
    const Value rows = graph.AddParameter(
        "a", {DType::kF32, {a.size() / a.dim(-1), a.dim(-1)}});
    const Value weight =
        graph.AddParameter("b", {DType::kF32, node.attrs().GetInts("shape")});
    return host::MatMulGeometry(
        *graph.AddNode(Node(node.def(), {rows, weight}, node.attrs(), {}, {}),
                       {{DType::kF32, {rows.dim(0), node.output().dim(-1)}}}));
  }
  host::MatMulGeometry g(node);
  if (!g.transpose_a && node.input(1).size() == g.k * g.n) {
    g.m *= g.batches();
    g.a_matrix = g.b_matrix = host::Strided({}, {});
  }
  return g;
}

// Threads take whole products if that keeps them all busy, and otherwise share
// each one.
Split SplitBatches(const host::MatMulGeometry& g, int threads) {
  const double cycles = GemmCycles(g.m, g.k, g.n);
  const int64_t idle = RoundUp(g.batches(), threads) - g.batches();
  const bool even = idle * 8 <= g.batches() || !IsWorthThreads(cycles, threads);
  return {g.batches(), cycles, even ? threads : 1};
}

struct Operands {
  const void* a;
  const void* const* b;  // With its scales and zeros, if it is coded.
  float* c;              // Either may be null.
  uint16_t* narrow;
  const float* bias = nullptr;
  const float* addend = nullptr;
  const float* factor = nullptr;
  Branch branch;
};

// Packs all of a branch's v, which is small, for the threads to share.
class BranchPacker {
 public:
  BranchPacker(const Node& node, int input, host::ScratchLayout& layout)
      : routines_(GetGemmRoutines(FactorsOf(node))),
        input_(input),
        rank_(node.input(input).dim(1)),
        columns_(node.output().dim(-1)),
        v_(node.input(input + 1), node.attrs().GetBool("transpose_branch")),
        panels_(layout.Add<float>(routines_.Steps(rank_) *
                                  RoundUp(columns_, routines_.panel_columns))) {
  }

  Branch Pack(const KernelArgs& args) const {
    float* panels = panels_.In(args.scratch);
    routines_.pack_b(v_.At(args.inputs[input_ + 1]), rank_, columns_, panels);
    const int64_t steps = routines_.Steps(rank_);
    return {args.in<float>(input_), panels, steps};
  }

 private:
  GemmRoutines routines_;
  int input_;
  int64_t rank_;
  int64_t columns_;
  FactorLayout v_;
  host::ScratchArray<float> panels_;
};

class BatchedGemm {
 public:
  BatchedGemm(const Node& node, int threads, host::ScratchLayout& layout)
      : g_(GeometryOf(node)),
        a_(node, 0),
        b_(node, 1),
        split_(SplitBatches(g_, threads)),
        gemm_(g_.m, g_.k, g_.n, g_.transpose_a,
              split_.parts() == 1 ? threads : 1, FactorsOf(node)),
        scratch_(layout.Add<float>(gemm_.scratch_size(), split_.parts())) {
    if (node.is(kCodedMatMul) || node.attrs().Has("form")) {
      stored_.emplace(node, g_.k, g_.n, g_.transpose_b);
    }
  }

  void Run(const Operands& operands, void* scratch) const {
    std::optional<StoredFactor::Placed> placed;
    ProductHooks hooks;
    if (stored_) hooks.stored = placed.emplace(*stored_, operands.b).matrix();
    split_.Share([&](int part, int64_t begin, int64_t end) {
      for (int64_t batch = begin; batch < end; ++batch) {
        gemm_.Run(ProductAt(operands, batch), scratch_.In(scratch, part),
                  hooks);
      }
    });
  }

 private:
  Product ProductAt(const Operands& x, int64_t batch) const {
    const int64_t before = batch * g_.m * g_.n;
    return {.m = g_.m,
            .k = g_.k,
            .n = g_.n,
            .a = a_.At(x.a, g_.a_matrix.OffsetOf(batch) * g_.m * g_.k),
            .b = stored_
                     ? Matrix()
                     : b_.At(*x.b, g_.b_matrix.OffsetOf(batch) * g_.k * g_.n),
            .c = x.c != nullptr ? x.c + before : nullptr,
            .c_stride = g_.n,
            .narrow = x.narrow != nullptr ? x.narrow + before : nullptr,
            .bias = x.bias,
            .addend = Matrix{x.addend, g_.n}.From(batch * g_.m, 0),
            .factor = Matrix{x.factor, g_.n}.From(batch * g_.m, 0),
            .branch = x.branch.From(batch * g_.m, 0)};
  }

  host::MatMulGeometry g_;
  FactorLayout a_;
  FactorLayout b_;
  Split split_;
  Gemm gemm_;
  host::ScratchArray<float> scratch_;
  std::optional<StoredFactor> stored_;
};

Kernel Prepare(const Node& node, const KernelContext& context) {
  host::ScratchLayout layout;
  const BatchedGemm gemm(node, context.threads, layout);
  const Terms terms(node);
  std::optional<BranchPacker> branch;
  if (terms.branch > 0) branch.emplace(node, terms.branch, layout);
  const bool gives_wide = IsF32(node);
  const int last = node.output_count() - 1;
  const bool gives_narrow = node.output(last).dtype() == DType::kBF16;
  const auto run = [=](const KernelArgs& args) {
    const auto if_given = [&](int i) {
      return i > 0 ? args.in<float>(i) : nullptr;
    };
    gemm.Run({args.inputs[0], &args.inputs[1],
              gives_wide ? args.out<float>() : nullptr,
              gives_narrow ? args.out<uint16_t>(last) : nullptr,
              if_given(terms.bias), if_given(terms.addend),
              if_given(terms.factor), branch ? branch->Pack(args) : Branch()},
             args.scratch);
    return absl::OkStatus();
  };
  return {run, layout.bytes()};
}

Kernel PrepareDequantize(const Node& node, const KernelContext& context) {
  constexpr int64_t kRun = CodedWeight::kLongestRun;
  const auto matrix =
      std::make_shared<const CodedMatrix>(node.attrs(), node.inputs());
  const int64_t runs = CeilDiv(matrix->columns, kRun);
  const Split split(matrix->rows * runs, std::min(matrix->columns, kRun),
                    context.threads);
  return {[=, weight = CodedWeight(*matrix, /*transposed=*/false)](
              const KernelArgs& args) {
    const CodedWeight placed = weight.At(args.inputs.data());
    split.Share([&](int, int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        const int64_t row = i / runs;
        const int64_t column = i % runs * kRun;
        placed.Widen(row, 1, column, std::min(kRun, matrix->columns - column),
                     args.out<float>() + (row * matrix->columns) + column, 0);
      }
    });
    return absl::OkStatus();
  }};
}

}  // namespace

void AddMatMulKernels(Registry& registry) {
  AddWideningKernel(registry, op::kMatMul, Prepare, IsF32);
  AddKernel(registry, kMatMulAdd, Prepare, CanMultiply);
  AddKernel(registry, kMatMulMul, Prepare, CanMultiply);
  AddKernel(registry, kCodedMatMul, Prepare, CanMultiply);
  AddKernel(registry, op::kDequantize, PrepareDequantize);
}

}  // namespace benday::cpu
