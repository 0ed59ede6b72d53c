// Kernels for matmul, cpu.matmul_add and cpu.matmul_mul.

#include <cstdint>
#include <optional>

#include "backends/cpu/gemm/gemm.h"
#include "backends/cpu/kernels/halves.h"
#include "backends/cpu/kernels/kernels.h"
#include "backends/cpu/threads.h"
#include "backends/host/geometry.h"
#include "backends/host/scratch.h"
#include "backends/host/strided.h"
#include "core/base/dtype.h"
#include "core/base/rounding.h"
#include "core/base/status.h"
#include "ops/vocabulary.h"

namespace benday::cpu {
namespace {

// If every matrix of a meets the same b, they are one tall matrix.
host::MatMulGeometry GeometryOf(const Node& node) {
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
  const float* a;
  const void* b;
  float* c;
  const float* bias = nullptr;
  const float* addend = nullptr;
  const float* factor = nullptr;
};

class BatchedGemm {
 public:
  BatchedGemm(const Node& node, int threads, host::ScratchLayout& layout)
      : g_(GeometryOf(node)),
        split_(SplitBatches(g_, threads)),
        gemm_(g_.m, g_.k, g_.n, g_.transpose_a,
              split_.parts() == 1 ? threads : 1),
        scratch_(layout.Add<float>(gemm_.scratch_size(), split_.parts())) {
    if (!node.attrs().Has("form")) return;
    stored_.emplace(g_.k, g_.n, node.input(1).dtype(),
                    node.attrs().GetString("form"), g_.transpose_b);
  }

  void Run(const Operands& operands, void* scratch) const {
    std::optional<StoredMatrix> stored;
    ProductHooks hooks;
    if (stored_) hooks.stored = &stored.emplace(stored_->At(operands.b));
    split_.Share([&](int part, int64_t begin, int64_t end) {
      for (int64_t batch = begin; batch < end; ++batch) {
        gemm_.Run(ProductAt(operands, batch), scratch_.In(scratch, part),
                  hooks);
      }
    });
  }

 private:
  Product ProductAt(const Operands& x, int64_t batch) const {
    return {.m = g_.m,
            .k = g_.k,
            .n = g_.n,
            .a = {x.a + g_.a_matrix.OffsetOf(batch) * g_.m * g_.k,
                  g_.transpose_a ? g_.m : g_.k, g_.transpose_a},
            .b = {stored_ ? nullptr
                          : static_cast<const float*>(x.b) +
                                g_.b_matrix.OffsetOf(batch) * g_.k * g_.n,
                  g_.transpose_b ? g_.k : g_.n, g_.transpose_b},
            .c = x.c + batch * g_.m * g_.n,
            .c_stride = g_.n,
            .bias = x.bias,
            .addend = Matrix{x.addend, g_.n}.From(batch * g_.m, 0),
            .factor = Matrix{x.factor, g_.n}.From(batch * g_.m, 0)};
  }

  host::MatMulGeometry g_;
  Split split_;
  Gemm gemm_;
  host::ScratchArray<float> scratch_;
  std::optional<StoredMatrix> stored_;
};

Kernel Prepare(const Node& node, const KernelContext& context) {
  host::ScratchLayout layout;
  const BatchedGemm gemm(node, context.threads, layout);
  int bias = 0;
  int addend = 0;
  const int factor = node.is(kMatMulMul) ? 2 : 0;
  for (int i = 2; factor == 0 && i < node.input_count(); ++i) {
    (node.input(i).size() == node.output().size() ? addend : bias) = i;
  }
  const auto run = [=](const KernelArgs& args) {
    const auto if_given = [&](int i) {
      return i > 0 ? args.in<float>(i) : nullptr;
    };
    gemm.Run({args.in<float>(0), args.inputs[1], args.out<float>(),
              if_given(bias), if_given(addend), if_given(factor)},
             args.scratch);
    return absl::OkStatus();
  };
  return {run, layout.bytes()};
}

}  // namespace

void AddMatMulKernels(Registry& registry) {
  AddWideningKernel(registry, op::kMatMul, Prepare, IsF32);
  AddKernel(registry, kMatMulAdd, Prepare);
  AddKernel(registry, kMatMulMul, Prepare);
}

}  // namespace benday::cpu
