// Kernels for matmul and cpu.matmul_add.

#include <cstdint>

#include "backends/cpu/gemm.h"
#include "backends/cpu/kernels.h"
#include "backends/cpu/simd/lanewise.h"
#include "backends/cpu/threads.h"
#include "backends/host/geometry.h"
#include "backends/host/scratch.h"
#include "backends/host/strided.h"
#include "core/base/dtype.h"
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
  const int64_t idle = host::RoundUp(g.batches(), threads) - g.batches();
  const bool even = idle * 8 <= g.batches() || !IsWorthThreads(cycles, threads);
  return {g.batches(), cycles, even ? threads : 1};
}

struct Operands {
  const float* a;
  const float* b;
  float* c;
  const float* bias = nullptr;
  const float* addend = nullptr;
};

class BatchedGemm {
 public:
  BatchedGemm(const Node& node, int threads, host::ScratchLayout& layout)
      : g_(GeometryOf(node)),
        split_(SplitBatches(g_, threads)),
        gemm_(g_.m, g_.k, g_.n, split_.parts() == 1 ? threads : 1),
        scratch_(layout.Add<float>(gemm_.scratch_size(), split_.parts())) {}

  void Run(const Operands& operands, void* scratch) const {
    split_.Run([&](int part, int64_t begin, int64_t end) {
      for (int64_t batch = begin; batch < end; ++batch) {
        gemm_.Run(ProductAt(operands, batch), scratch_.In(scratch, part));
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
            .b = {x.b + g_.b_matrix.OffsetOf(batch) * g_.k * g_.n,
                  g_.transpose_b ? g_.k : g_.n, g_.transpose_b},
            .c = x.c + batch * g_.m * g_.n,
            .c_stride = g_.n,
            .bias = x.bias,
            .addend = Matrix{x.addend, g_.n}.From(batch * g_.m, 0)};
  }

  host::MatMulGeometry g_;
  Split split_;
  Gemm gemm_;
  host::ScratchArray<float> scratch_;
};

Kernel PrepareF32(const Node& node, const KernelContext& context) {
  host::ScratchLayout layout;
  const BatchedGemm gemm(node, context.threads, layout);
  int bias = 0;
  int addend = 0;
  for (int i = 2; i < node.input_count(); ++i) {
    (node.input(i).size() == node.output().size() ? addend : bias) = i;
  }
  const auto run = [=](const KernelArgs& args) {
    gemm.Run({args.in<float>(0), args.in<float>(1), args.out<float>(),
              bias > 0 ? args.in<float>(bias) : nullptr,
              addend > 0 ? args.in<float>(addend) : nullptr},
             args.scratch);
    return absl::OkStatus();
  };
  return {run, layout.bytes()};
}

// An f32 copy, in scratch, of a tensor of halves.
class WideCopy {
 public:
  WideCopy(Value value, int threads, host::ScratchLayout& layout)
      : dtype_(value.dtype()),
        split_(value.size(), 6 * kCyclesPerByte, threads),
        array_(layout.Add<float>(value.size())) {}

  float* In(void* scratch) const { return array_.In(scratch); }

  void Load(const LaneRoutines& lanes, const void* from, void* scratch) const {
    split_.Run([&](int, int64_t begin, int64_t end) {
      lanes.widen(dtype_, host::Advance(from, begin * ByteWidth(dtype_)),
                  In(scratch) + begin, end - begin);
    });
  }

  void Store(const LaneRoutines& lanes, void* scratch, void* to) const {
    split_.Run([&](int, int64_t begin, int64_t end) {
      lanes.narrow(In(scratch) + begin, dtype_,
                   host::Advance(to, begin * ByteWidth(dtype_)), end - begin);
    });
  }

 private:
  DType dtype_;
  Split split_;
  host::ScratchArray<float> array_;
};

Kernel PrepareHalves(const Node& node, const KernelContext& context) {
  host::ScratchLayout layout;
  const BatchedGemm gemm(node, context.threads, layout);
  const WideCopy a(node.input(0), context.threads, layout);
  const WideCopy b(node.input(1), context.threads, layout);
  const WideCopy c(node.output(), context.threads, layout);
  const auto run = [=, lanes = GetLaneRoutines()](const KernelArgs& args) {
    void* scratch = args.scratch;
    a.Load(lanes, args.inputs[0], scratch);
    b.Load(lanes, args.inputs[1], scratch);
    gemm.Run({a.In(scratch), b.In(scratch), c.In(scratch)}, scratch);
    c.Store(lanes, scratch, args.outputs[0]);
    return absl::OkStatus();
  };
  return {run, layout.bytes()};
}

Kernel Prepare(const Node& node, const KernelContext& context) {
  return IsF32(node) ? PrepareF32(node, context) : PrepareHalves(node, context);
}

bool IsAtMostF32(const Node& node) {
  const DType dtype = node.output().dtype();
  return IsFloat(dtype) && dtype != DType::kF64;
}

}  // namespace

void AddMatMulKernels(Registry& registry) {
  AddKernel(registry, op::kMatMul, Prepare, IsAtMostF32);
  AddKernel(registry, kMatMulAdd, PrepareF32);
}

}  // namespace benday::cpu
