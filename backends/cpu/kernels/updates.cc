// The commonest optimizers' updates, each as one loop that keeps its values in
// registers. Other updates go through the fuser.

#include "backends/cpu/simd/updates.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>
#include <limits>
#include <string>
#include <vector>

#include "backends/cpu/gemm/gemm.h"
#include "backends/cpu/kernels/factors.h"
#include "backends/cpu/kernels/halves.h"
#include "backends/cpu/kernels/kernels.h"
#include "backends/cpu/simd/lanewise.h"
#include "backends/cpu/subnormals.h"
#include "backends/cpu/threads.h"
#include "backends/host/scratch.h"
#include "core/base/status.h"
#include "optimizers/vocabulary.h"

namespace benday::cpu {
namespace {

UpdateRoutine RoutineFor(const Node& node) {
  const std::string key = node.attrs().GetString("update", node.op());
  const UpdateRoutines routines = GetUpdateRoutines(FactorsOf(node));
  if (key == op::kSgdUpdate) return routines.sgd;
  if (key == op::kMomentumUpdate) return routines.momentum;
  if (key == op::kMomentumAheadUpdate) return routines.momentum_ahead;
  return key == op::kAdamUpdate ? routines.adam : routines.lamb_direction;
}

// Read first, since a weight with one element may overwrite a coefficient.
UpdateRun WithScalars(const KernelArgs& args, int first,
                      std::atomic<bool>& unsound) {
  UpdateRun run = {};
  run.unsound = &unsound;
  for (int i = first; i < std::ssize(args.inputs); ++i) {
    run.scalars[i - first] = *args.in<float>(i);
  }
  return run;
}

bool IsWatched(const Node& node) {
  return node.is(kWatchedUpdate) || node.attrs().GetBool("watched");
}

// To the output after the `tensors`, if there is one.
void WriteVerdict(const KernelArgs& args, int tensors, bool unsound) {
  if (std::ssize(args.outputs) == tensors) return;
  *args.out<float>(tensors) =
      unsound ? std::numeric_limits<float>::quiet_NaN() : 0;
}

// Halves pass through blocks of f32 that stay in the L1 cache.
class Update {
 public:
  Update(const Node& node, int threads)
      : routine_(RoutineFor(node)),
        tensors_(node.output_count() - (IsWatched(node) ? 1 : 0)),
        gradient_is_scalar_(node.input(1).size() != node.output().size()),
        split_(node.output().size(), 0.4 * tensors_, threads) {
    for (Value input : node.inputs()) input_types_.push_back(input.dtype());
    for (Value output : node.outputs()) output_types_.push_back(output.dtype());
    has_halves_ = std::ranges::any_of(input_types_, IsHalf);
  }

  static int64_t scratch_bytes() { return 0; }

  void Run(const KernelArgs& args) const {
    std::atomic<bool> unsound = false;
    UpdateRun common = WithScalars(args, tensors_ + 1, unsound);
    common.gradient_is_scalar = gradient_is_scalar_;
    split_.Share([&](int, int64_t begin, int64_t end) {
      const int64_t stride = has_halves_ ? kBlock : end - begin;
      for (int64_t first = begin; first < end; first += stride) {
        RunBlock(args, common, first, std::min(stride, end - first));
      }
    });
    WriteVerdict(args, tensors_, unsound);
  }

 private:
  static constexpr int64_t kBlock = 512;

  void RunBlock(const KernelArgs& args, UpdateRun run, int64_t first,
                int64_t count) const {
    alignas(kAlignment) std::array<std::array<float, kBlock>, 4> blocks;
    const auto load = [&](int i, int64_t from, int64_t size) -> const float* {
      if (!IsHalf(input_types_[i])) return args.in<float>(i) + from;
      lanes_.widen(input_types_[i], args.in<uint16_t>(i) + from,
                   blocks[i].data(), size);
      return blocks[i].data();
    };
    run.count = count;
    run.gradient = gradient_is_scalar_ ? load(1, 0, 1) : load(1, first, count);
    for (int i = 0; i < tensors_; ++i) {
      const int input = i == 0 ? 0 : i + 1;
      run.old_values[i] = load(input, first, count);
      run.new_values[i] = IsHalf(output_types_[i]) ? blocks[input].data()
                                                   : args.out<float>(i) + first;
    }
    {
      // A subnormal f16 is a normal f32, and is converted outside this scope.
      const SubnormalsAreZero scope;
      routine_.run(run);
    }
    for (int i = 0; i < tensors_; ++i) {
      if (!IsHalf(output_types_[i])) continue;
      lanes_.narrow(run.new_values[i], output_types_[i],
                    args.out<uint16_t>(i) + first, count);
    }
  }

  LaneRoutines lanes_ = GetLaneRoutines();
  UpdateRoutine routine_;
  int tensors_;
  bool gradient_is_scalar_;
  bool has_halves_;
  Split split_;
  std::vector<DType> input_types_;
  std::vector<DType> output_types_;
};

class ProductUpdate {
 public:
  ProductUpdate(const Node& node, int threads)
      : routine_(RoutineFor(node)),
        tensors_(node.output_count() - (IsWatched(node) ? 1 : 0)),
        a_(node, 0),
        b_(node, 1),
        m_(node.input(0).dim(a_.transposed() ? 1 : 0)),
        k_(node.input(0).dim(a_.transposed() ? 0 : 1)),
        n_(node.input(1).dim(b_.transposed() ? 0 : 1)),
        gemm_(m_, k_, n_, a_.transposed(), threads, FactorsOf(node),
              /*has_epilogue=*/true),
        gemm_scratch_(layout_.Add<float>(gemm_.scratch_size())),
        sums_(layout_.Add<float>(
            k_ > gemm_.PassDepth(ProductOf(nullptr, nullptr, nullptr)) ? m_ * n_
                                                                       : 0)) {}

  int64_t scratch_bytes() const { return layout_.bytes(); }

  void Run(const KernelArgs& args) const {
    std::atomic<bool> unsound = false;
    const UpdateRun common = WithScalars(args, kWeight + tensors_, unsound);
    const auto run_at = [&](int64_t row, int64_t column) {
      UpdateRun run = common;
      run.stride = n_;
      for (int j = 0; j < tensors_; ++j) {
        run.old_values[j] = args.in<float>(kWeight + j) + row * n_ + column;
        run.new_values[j] = args.out<float>(j) + row * n_ + column;
      }
      return run;
    };
    const auto take = [&](int64_t row, int64_t column, const Area& gradient) {
      UpdateRun run = run_at(row, column);
      run.gradient = gradient.data;
      run.count = gradient.columns;
      run.rows = gradient.rows;
      run.gradient_stride = gradient.stride;
      routine_.run(run);
    };
    const auto multiply = [&](int64_t row, int64_t column,
                              const Product& strips, Spacing spacing,
                              const Prefetches& prefetches) {
      routine_.run_on_product(run_at(row, column), strips, spacing, prefetches);
    };
    Epilogue epilogue = {take, multiply};
    for (int j = 0; j < tensors_; ++j) {
      epilogue.written[j] = {args.out<float>(j), n_};
    }
    gemm_.Run(ProductOf(args.inputs[0], args.inputs[1], sums_.In(args.scratch)),
              gemm_scratch_.In(args.scratch), {.epilogue = &epilogue});
    WriteVerdict(args, tensors_, unsound);
  }

 private:
  static constexpr int kWeight = 2;

  Product ProductOf(const void* a, const void* b, float* sums) const {
    return {.m = m_,
            .k = k_,
            .n = n_,
            .a = a_.At(a),
            .b = b_.At(b),
            .c = sums,
            .c_stride = n_};
  }

  UpdateRoutine routine_;
  int tensors_;
  FactorLayout a_;
  FactorLayout b_;
  int64_t m_;
  int64_t k_;
  int64_t n_;
  Gemm gemm_;
  host::ScratchLayout layout_;
  host::ScratchArray<float> gemm_scratch_;
  host::ScratchArray<float> sums_;  // Of all passes but the last.
};

}  // namespace

void AddUpdateKernels(Registry& registry) {
  AddKernel(registry, kMatMulUpdate, KernelOf<ProductUpdate>, CanMultiply);
  AddKernel(registry, kWatchedUpdate, KernelOf<Update>);
  for (const op::Key key :
       {op::kSgdUpdate, op::kMomentumUpdate, op::kMomentumAheadUpdate,
        op::kAdamUpdate, op::kLambDirection}) {
    AddKernel(registry, key, KernelOf<Update>, [](const Node& node) {
      return std::ranges::all_of(node.inputs(), IsAtMostF32);
    });
  }
}

}  // namespace benday::cpu
