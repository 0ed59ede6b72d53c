// blend and its gradient, which resize images along one axis.

#include <algorithm>
#include <cstdint>
#include <type_traits>

#include "backends/cpu/kernels/kernels.h"
#include "backends/cpu/threads.h"
#include "backends/host/geometry.h"
#include "core/base/rounding.h"
#include "ops/composites/vocabulary.h"

namespace benday::cpu {
namespace {

// A task is a strip of the elements that follow the axis, at all its positions.
// So each sum is one thread's, and stays in its cache.
class Blend {
 public:
  Blend(const Node& node, int threads)
      : g_(node),
        forward_(node.is(op::kBlend)),
        taps_(node.input(1).dim(0)),
        places_(node.input(1).dim(1)),
        strips_(CeilDiv(g_.inner, kStrip)),
        split_(g_.outer * strips_,
               static_cast<double>(g_.indices *
                                   (kTapCycles + std::min(g_.inner, kStrip))),
               threads) {
    if (!forward_) g_.rows = node.attrs().GetInt("size");
  }

  static int64_t scratch_bytes() { return 0; }

  void Run(const KernelArgs& args) const {
    split_.Share([&](int, int64_t begin, int64_t end) {
      for (int64_t task = begin; task < end; ++task) {
        const int64_t outer = task / strips_;
        const int64_t column = task % strips_ * kStrip;
        // With a constant size, single elements need no loops.
        g_.inner == 1
            ? Compute(args, outer, 0, std::integral_constant<int64_t, 1>())
            : Compute(args, outer, column, std::min(kStrip, g_.inner - column));
      }
    });
  }

 private:
  static constexpr int64_t kStrip = 1024;
  static constexpr int64_t kTapCycles = 4;

  template <typename Size>
  void Compute(const KernelArgs& args, int64_t outer, int64_t column,
               Size size) const {
    const int64_t count = size;
    const int64_t inner = g_.inner;
    const int64_t read = forward_ ? g_.rows : places_;
    const int64_t written = forward_ ? places_ : g_.rows;
    const float* in = args.in<float>(0) + outer * read * inner + column;
    float* out = args.out<float>() + outer * written * inner + column;
    for (int64_t row = 0; !forward_ && row < written; ++row)
      std::fill_n(out + row * inner, count, 0.0F);
    for (int64_t place = 0; place < places_; ++place) {
      if (forward_) std::fill_n(out + place * inner, count, 0.0F);
      for (int64_t at = place; at < taps_ * places_; at += places_) {
        const int64_t row = g_.RowOf(args.in<int64_t>(1)[at]);
        if (row < 0) continue;
        const float weight = args.in<float>(2)[at];
        const float* from = in + (forward_ ? row : place) * inner;
        float* to = out + (forward_ ? place : row) * inner;
#pragma omp simd
        for (int64_t i = 0; i < count; ++i) to[i] += weight * from[i];
      }
    }
  }

  host::IndexedGeometry g_;  // Its rows are those that the picks name.
  bool forward_;
  int64_t taps_;
  int64_t places_;
  int64_t strips_;
  Split split_;
};

}  // namespace

void AddBlendingKernels(Registry& registry) {
  for (const op::Key key : {op::kBlend, op::kBlendGrad}) {
    AddKernel(registry, key, KernelOf<Blend>,
              [](const Node& node) { return IsF32(node); });
  }
}

}  // namespace benday::cpu
