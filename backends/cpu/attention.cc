// Attention and its gradient, one head and one block of queries at a time. The
// block's probabilities live only in scratch, and the gradient recomputes them.

#include <algorithm>
#include <cstdint>

#include "backends/cpu/gemm.h"
#include "backends/cpu/halves.h"
#include "backends/cpu/kernels.h"
#include "backends/cpu/simd/rows.h"
#include "backends/cpu/threads.h"
#include "backends/host/random.h"
#include "backends/host/scratch.h"
#include "backends/host/strided.h"
#include "core/base/status.h"
#include "ops/vocabulary.h"

namespace benday::cpu {
namespace {

enum Input : uint8_t { kQ, kK, kV, kMask, kKey, kDy };

// As many queries as keep their scores in the L2 cache, but enough to repay
// packing the keys.
int64_t BlockRows(int64_t queries, int64_t keys) {
  constexpr int64_t kScores = 32 << 10;
  constexpr int64_t kFewest = 48;
  const int64_t most = std::max(kScores / keys, kFewest);
  return host::CeilDiv(queries, host::CeilDiv(queries, most));
}

class Attention {
 public:
  Attention(const Node& node, int threads)
      : is_gradient_(node.is(op::kAttentionGrad)),
        batches_(node.input(kQ).dim(0)),
        queries_(node.input(kQ).dim(1)),
        heads_(node.input(kQ).dim(2)),
        depth_(node.input(kQ).dim(3)),
        keys_(node.input(kK).dim(1)),
        value_depth_(node.input(kV).dim(3)),
        block_rows_(BlockRows(queries_, keys_)),
        blocks_(host::CeilDiv(queries_, block_rows_)),
        scale_(static_cast<float>(node.attrs().GetFloat("scale"))),
        ratio_(node.attrs().GetFloat("ratio")),
        stream_(node.attrs().GetInt("stream")),
        offset_(node.attrs().GetInt("offset")),
        zero_masked_rows_(node.attrs().GetBool("zero_masked_rows")),
        has_mask_(node.input(kMask).scalar() != 0.0),
        mask_has_rows_(node.input(kMask).dim(3) == keys_),
        mask_stride_(node.input(kMask).dim(2) == 1 ? 0 : keys_),
        mask_(host::Strided::Broadcast(node.input(kMask).shape(),
                                       {batches_, heads_, queries_, keys_})),
        gemm_(LongestSide(), LongestSide(), LongestSide(), /*threads=*/1),
        split_(SplitTasks(threads)),
        gemm_scratch_(layout_.Add<float>(gemm_.scratch_size(), split_.parts())),
        probabilities_(layout_.Add<float>(block_rows_ * keys_, split_.parts())),
        slopes_(layout_.Add<float>(is_gradient_ ? block_rows_ * keys_ : 0,
                                   split_.parts())) {}

  int64_t scratch_bytes() const { return layout_.bytes(); }

  void Run(const KernelArgs& args) const {
    // The blocks of a head add to the same dk and dv, so one thread has them.
    const int64_t blocks_per_task = is_gradient_ ? blocks_ : 1;
    split_.Run([&](int part, int64_t begin, int64_t end) {
      for (int64_t i = begin * blocks_per_task; i < end * blocks_per_task;
           ++i) {
        const int64_t first = i % blocks_ * block_rows_;
        const Block block = {args,
                             part,
                             i / blocks_ / heads_,
                             i / blocks_ % heads_,
                             first,
                             std::min(block_rows_, queries_ - first)};
        is_gradient_ ? Backward(block) : Forward(block);
      }
    });
  }

 private:
  struct Block {
    const KernelArgs& args;
    int part;
    int64_t batch;
    int64_t head;
    int64_t first;  // Query.
    int64_t rows;
  };

  int64_t LongestSide() const {
    return std::max({block_rows_, keys_, depth_, value_depth_});
  }

  Split SplitTasks(int threads) const {
    constexpr int64_t kSoftmaxAsDepth = 32;
    const double cycles =
        GemmCycles(block_rows_, depth_ + value_depth_ + kSoftmaxAsDepth, keys_);
    if (!is_gradient_) return {batches_ * heads_ * blocks_, cycles, threads};
    return {batches_ * heads_, 2.5 * cycles * static_cast<double>(blocks_),
            threads};
  }

  // Where the block starts in a tensor of [B,S,H,width], or its head in one of
  // [B,T,H,width].
  int64_t QueryOffset(const Block& block, int64_t width) const {
    return ((block.batch * queries_ + block.first) * heads_ + block.head) *
           width;
  }
  int64_t KeyOffset(const Block& block, int64_t width) const {
    return (block.batch * keys_ * heads_ + block.head) * width;
  }

  Matrix QueryRows(const Block& block, Input input, int64_t width) const {
    return {block.args.in<float>(input) + QueryOffset(block, width),
            heads_ * width};
  }
  Matrix KeyRows(const Block& block, Input input, int64_t width) const {
    return {block.args.in<float>(input) + KeyOffset(block, width),
            heads_ * width};
  }

  // The index in [B,H,S,T] of the block's first score.
  int64_t FirstScore(const Block& block) const {
    return ((block.batch * heads_ + block.head) * queries_ + block.first) *
           keys_;
  }

  void Multiply(const Block& block, const Product& product) const {
    gemm_.Run(product, gemm_scratch_.In(block.args.scratch, block.part));
  }

  // What to add to the scores. A mask without rows is spread out in `scores`.
  Matrix Mask(const Block& block, float* scores) const {
    if (!has_mask_) return {};
    const float* mask = block.args.in<float>(kMask);
    const int64_t first = FirstScore(block);
    if (mask_has_rows_) return {mask + mask_.OffsetOf(first), mask_stride_};
    mask_.Read(sizeof(float), mask, first, first + block.rows * keys_, scores);
    return {scores, keys_};
  }

  // Before dropout.
  float* Probabilities(const Block& block) const {
    float* p = probabilities_.In(block.args.scratch, block.part);
    Multiply(block, {.m = block.rows,
                     .k = depth_,
                     .n = keys_,
                     .a = QueryRows(block, kQ, depth_),
                     .b = KeyRows(block, kK, depth_).Transposed(),
                     .c = p,
                     .c_stride = keys_,
                     .scale = scale_,
                     .addend = Mask(block, p)});
    for (float* row = p; row < p + block.rows * keys_; row += keys_) {
      rows_.softmax(row, row, keys_, zero_masked_rows_);
    }
    return p;
  }

  void Drop(const Block& block, float* scores) const {
    if (ratio_ == 0) return;
    rows_.dropout(host::RandomStream(*block.args.in<int64_t>(kKey), stream_),
                  offset_ + FirstScore(block), ratio_, scores, scores,
                  block.rows * keys_);
  }

  // The block's rows of an output are scale * scores * an input's key rows.
  void WeighKeyRows(const Block& block, const float* scores, float scale,
                    Input input, int64_t width) const {
    Multiply(block, {.m = block.rows,
                     .k = keys_,
                     .n = width,
                     .a = {scores, keys_},
                     .b = KeyRows(block, input, width),
                     .c = block.args.out<float>() + QueryOffset(block, width),
                     .c_stride = heads_ * width,
                     .scale = scale});
  }

  // The head's rows of an output gain scale * scores' * an input's query rows.
  void AddToKeyRows(const Block& block, const float* scores, float scale,
                    Input input, int64_t width, int output) const {
    float* sum = block.args.out<float>(output) + KeyOffset(block, width);
    Multiply(block,
             {.m = keys_,
              .k = block.rows,
              .n = width,
              .a = Matrix{scores, keys_}.Transposed(),
              .b = QueryRows(block, input, width),
              .c = sum,
              .c_stride = heads_ * width,
              .scale = scale,
              .addend = {block.first > 0 ? sum : nullptr, heads_ * width}});
  }

  void Forward(const Block& block) const {
    float* p = Probabilities(block);
    Drop(block, p);
    WeighKeyRows(block, p, 1, kV, value_depth_);
  }

  void Backward(const Block& block) const {
    float* p = Probabilities(block);
    float* slopes = slopes_.In(block.args.scratch, block.part);
    Multiply(block, {.m = block.rows,
                     .k = value_depth_,
                     .n = keys_,
                     .a = QueryRows(block, kDy, value_depth_),
                     .b = KeyRows(block, kV, value_depth_).Transposed(),
                     .c = slopes,
                     .c_stride = keys_});
    Drop(block, slopes);
    for (int64_t i = 0; i < block.rows * keys_; i += keys_) {
      rows_.softmax_grad(p + i, slopes + i, slopes + i, keys_);
    }
    Drop(block, p);
    WeighKeyRows(block, slopes, scale_, kK, depth_);
    AddToKeyRows(block, slopes, scale_, kQ, depth_, /*output=*/1);
    AddToKeyRows(block, p, 1, kDy, value_depth_, /*output=*/2);
  }

  RowRoutines rows_ = GetRowRoutines();
  bool is_gradient_;
  int64_t batches_;
  int64_t queries_;
  int64_t heads_;
  int64_t depth_;
  int64_t keys_;
  int64_t value_depth_;
  int64_t block_rows_;
  int64_t blocks_;
  float scale_;
  double ratio_;
  int64_t stream_;
  int64_t offset_;
  bool zero_masked_rows_;
  bool has_mask_;
  bool mask_has_rows_;
  int64_t mask_stride_;
  host::Strided mask_;
  Gemm gemm_;
  Split split_;
  host::ScratchLayout layout_;
  host::ScratchArray<float> gemm_scratch_;
  host::ScratchArray<float> probabilities_;
  host::ScratchArray<float> slopes_;
};

}  // namespace

void AddAttentionKernels(Registry& registry) {
  AddWideningKernel(registry, op::kAttention, KernelOf<Attention>,
                    HasF32Elements);
  AddWideningKernel(registry, op::kAttentionGrad, KernelOf<Attention>,
                    HasF32Elements);
}

}  // namespace benday::cpu
