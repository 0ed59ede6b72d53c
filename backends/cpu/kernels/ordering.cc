// top_indices, which orders a row by whole numbers that also hold the places.

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>

#include "backends/cpu/kernels/kernels.h"
#include "backends/cpu/threads.h"
#include "backends/host/scratch.h"
#include "ops/ordering/vocabulary.h"

namespace benday::cpu {
namespace {

// Ascends with x. The two zeros are alike, and so are all NaNs.
uint32_t OrderOf(float x) {
  constexpr uint32_t kMiddle = 1U << 31;
  const uint32_t size = std::bit_cast<uint32_t>(std::abs(x));
  if (std::isnan(x)) return UINT32_MAX;
  return x < 0 ? kMiddle - size : kMiddle + size;
}

class TopIndices {
 public:
  TopIndices(const Node& node, int threads)
      : width_(node.input().dim(-1)),
        count_(node.output().dim(-1)),
        flip_(node.attrs().GetBool("smallest") ? 0 : UINT32_MAX),
        split_(node.output().size() / count_,
               static_cast<double>(4 * width_ + 40 * count_), threads),
        keys_(layout_.Add<uint64_t>(width_, split_.parts())) {}

  int64_t scratch_bytes() const { return layout_.bytes(); }

  void Run(const KernelArgs& args) const {
    split_.Share([&](int part, int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) {
        Order(args.in<float>() + row * width_, keys_.In(args.scratch, part),
              args.out<int64_t>() + row * count_);
      }
    });
  }

 private:
  void Order(const float* x, uint64_t* keys, int64_t* places) const {
    constexpr int64_t kMostSteps = 256;
    constexpr int64_t kFewForAHeap = 16;
    uint64_t* end = keys + width_;
    for (int64_t i = 0; i < width_; ++i) {
      keys[i] = uint64_t{OrderOf(x[i]) ^ flip_} << 32 | i;
    }
    if (count_ * width_ <= kMostSteps) {
      // As among a model's experts. This has no branches to be mispredicted.
      for (uint64_t* least = keys; least < keys + count_; ++least) {
        uint64_t best = *least;
        for (uint64_t* key = least + 1; key < end; ++key) {
          const uint64_t better = *key < best ? *key : best;
          *key ^= best ^ better;
          best = better;
        }
        *least = best;
      }
    } else if (count_ * kFewForAHeap <= width_) {
      std::partial_sort(keys, keys + count_, end);
    } else {
      std::nth_element(keys, keys + count_, end);
      std::sort(keys, keys + count_);
    }
    for (int64_t i = 0; i < count_; ++i) {
      places[i] = static_cast<uint32_t>(keys[i]);
    }
  }

  int64_t width_;
  int64_t count_;
  uint32_t flip_;
  Split split_;
  host::ScratchLayout layout_;
  host::ScratchArray<uint64_t> keys_;
};

}  // namespace

void AddOrderingKernels(Registry& registry) {
  AddKernel(registry, op::kTopIndices, KernelOf<TopIndices>,
            [](const Node& node) {
              return node.input().dtype() == DType::kF32 &&
                     node.input().dim(-1) <= INT32_MAX;
            });
}

}  // namespace benday::cpu
