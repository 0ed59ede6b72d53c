// Attention and its gradient, one head and one block of queries at a time. The
// gradient recomputes the block's probabilities, unless they were kept.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <utility>

#include "absl/types/span.h"
#include "backends/cpu/attention_ops.h"
#include "backends/cpu/gemm/gemm.h"
#include "backends/cpu/gemm/reused_factor.h"
#include "backends/cpu/kernels/attention_geometry.h"
#include "backends/cpu/kernels/attention_mask.h"
#include "backends/cpu/kernels/factors.h"
#include "backends/cpu/kernels/halves.h"
#include "backends/cpu/kernels/kernels.h"
#include "backends/cpu/simd/rows.h"
#include "backends/cpu/simd/scores.h"
#include "backends/cpu/threads.h"
#include "backends/host/random.h"
#include "backends/host/scratch.h"
#include "core/base/rounding.h"
#include "core/base/status.h"
#include "ops/composites/vocabulary.h"
#include "ops/vocabulary.h"
#include "patterns/padding/vocabulary.h"

namespace benday::cpu {
namespace {

// So few read the keys and values where they lie.
constexpr int64_t kFewQueries = 16;

// As many queries as keep their scores in the L2 cache, but enough to repay
// reading the keys. Each follows the end of a band, so more of them cost
// nothing there, but all start at the first one's first key.
int64_t BlockRows(int64_t queries, int64_t keys, const AttentionMask& mask) {
  constexpr int64_t kScores = 32 << 10;
  constexpr int64_t kFewest = 48;
  constexpr int64_t kKeysPerRow = 8;
  int64_t most = std::max(kScores / keys, kFewest);
  if (mask.has_band()) {
    most = std::clamp(mask.BandWidth() / kKeysPerRow, kFewest, 2 * kFewest);
  }
  const int64_t rows = CeilDiv(queries, CeilDiv(queries, most));
  return std::min(RoundUp(rows, kStripRows), queries);
}

bool IsZero(const float* x, int64_t size) {
  int others = 0;
#pragma omp simd reduction(| : others)
  for (int64_t i = 0; i < size; ++i) others |= x[i] != 0 ? 1 : 0;
  return others == 0;
}

class Attention {
 public:
  Attention(const Node& node, int threads)
      : g_(node),
        mask_(node, g_.keys),
        block_rows_(BlockRows(g_.queries, g_.keys, mask_)),
        blocks_(CeilDiv(g_.queries, block_rows_)),
        stride_(ScoreStride(g_.keys)),
        scale_(static_cast<float>(node.attrs().GetFloat("scale"))),
        ratio_(node.attrs().GetFloat("ratio")),
        stream_(node.attrs().GetInt("stream")),
        offset_(node.attrs().GetInt("offset")),
        zero_masked_rows_(node.attrs().GetBool("zero_masked_rows")),
        zero_blind_rows_(zero_masked_rows_ ||
                         node.attrs().GetBool(op::kZeroBlindRows)),
        gives_mask_(node.attrs().GetBool(op::kGivesMask)),
        trims_(node.attrs().GetBool(op::kTrims)),
        gemm_(LongestSide(), LongestSide(), LongestSide(), g_.is_gradient,
              /*threads=*/1, FactorsOf(node)),
        split_(SplitTasks(threads)),
        gemm_scratch_(layout_.Add<float>(gemm_.scratch_size(), split_.parts())),
        probabilities_(
            layout_.Add<float>(block_rows_ * stride_, split_.parts())),
        d_scores_(layout_.Add<float>(g_.is_gradient ? block_rows_ * stride_ : 0,
                                     split_.parts())),
        reuses_(block_rows_ > kFewQueries && blocks_ * g_.k.group > 1),
        score_panels_(AddPanels(g_.k, !(g_.is_gradient && g_.keeps))),
        weighed_panels_(AddPanels(g_.is_gradient ? g_.k : g_.v, true)),
        d_score_panels_(AddPanels(g_.v, g_.is_gradient)),
        lengths_(layout_.Add<int64_t>(g_.tokens_read > 0 ? g_.batches : 0)) {}

  int64_t scratch_bytes() const { return layout_.bytes(); }

  void Run(const KernelArgs& args) const {
    if (g_.tokens_read > 0) FindLengths(args);
    // The blocks of a head add to the same dk and dv, so one thread has them.
    const int64_t blocks_per_task = g_.is_gradient ? blocks_ : 1;
    const int64_t last = g_.batches * g_.heads * blocks_ - 1;
    split_.Share([&](int part, Claims& claims) {
      const auto factor = [&](const HeadPlace& place, const Floats& panels) {
        return ReusedFactor(gemm_.routines(), g_.keys, place.width,
                            panels.In(args.scratch, part));
      };
      Worker worker = {args, part, factor(g_.k, score_panels_),
                       factor(g_.is_gradient ? g_.k : g_.v, weighed_panels_),
                       factor(g_.v, d_score_panels_)};
      while (claims.Next()) {
        for (int64_t i = claims.begin() * blocks_per_task;
             i < claims.end() * blocks_per_task; ++i) {
          Block block = BlockAt(worker, i);
          Trim(block);
          if (block.rows == 0) continue;
          const Block next = BlockAt(worker, std::min(i + 1, last));
          g_.is_gradient ? Backward(block, next) : Forward(block, next);
        }
      }
    });
  }

 private:
  using Floats = host::ScratchArray<float>;

  // A thread, with the keys or values that each of its products has packed.
  struct Worker {
    float* Own(const Floats& array) const {
      return array.In(args.scratch, part);
    }

    const KernelArgs& args;
    int part;
    ReusedFactor for_scores;
    ReusedFactor to_weigh;
    ReusedFactor for_d_scores;
  };

  struct Block : ScoreBlock {
    Worker& worker;
  };

  using Areas = absl::Span<const Area>;

  int64_t LongestSide() const {
    return std::max({block_rows_, g_.keys, g_.q.width, g_.v.width});
  }

  Split SplitTasks(int threads) const {
    constexpr int64_t kSoftmaxAsDepth = 32;
    const double cycles = GemmCycles(
        block_rows_, g_.q.width + g_.v.width + kSoftmaxAsDepth, g_.keys);
    const int64_t heads = g_.batches * g_.heads;
    if (!g_.is_gradient) return {heads * blocks_, cycles, threads};
    return {heads, 2.5 * cycles * static_cast<double>(blocks_), threads};
  }

  Floats AddPanels(const HeadPlace& place, bool is_read) {
    const int64_t size =
        ReusedFactor::ScratchSize(gemm_.routines(), g_.keys, place.width);
    return layout_.Add<float>(reuses_ && is_read ? size : 0, split_.parts());
  }

  Block BlockAt(Worker& worker, int64_t index) const {
    const int64_t first = index % blocks_ * block_rows_;
    return {{index / blocks_ / g_.heads, index / blocks_ % g_.heads, first,
             std::min(block_rows_, g_.queries - first), 0, g_.keys},
            worker};
  }

  // Of the block's queries, or of its keys.
  int64_t OffsetOf(const Block& block, const HeadPlace& place) const {
    const int64_t token = place.has_keys
                              ? block.batch * g_.keys + block.start
                              : block.batch * g_.queries + block.first;
    return token * place.stride + place.offset +
           block.head / place.group * place.width;
  }
  Matrix In(const Block& block, const HeadPlace& place) const {
    Matrix rows = {.paired = place.paired};
    rows.data = block.worker.args.in<float>(place.index) +
                rows.Floats(OffsetOf(block, place));
    rows.stride = rows.Floats(place.stride);
    return rows;
  }
  float* Out(const Block& block, const HeadPlace& place) const {
    return block.worker.args.out<float>(place.index) + OffsetOf(block, place);
  }

  // What the block is the first to touch. A head's rows are short and far
  // apart, so the processor does not foresee them.
  Area Cold(const Block& block, const HeadPlace& place,
            const Matrix& rows) const {
    if (place.has_keys && block.first > 0) return {};
    return rows.First(place.has_keys ? block.keys : block.rows, place.width);
  }
  Area ColdIn(const Block& block, const HeadPlace& place) const {
    return Cold(block, place, In(block, place));
  }
  Area ColdOut(const Block& block, const HeadPlace& place) const {
    return Cold(block, place, {Out(block, place), place.stride});
  }

  // The index in [B,H,S,T] of the first score of one of the block's rows.
  int64_t FirstScore(const Block& block, int64_t row) const {
    return ((block.batch * g_.heads + block.head) * g_.queries + block.first +
            row) *
           g_.keys;
  }

  // Of each sequence, up to the last query that is read. The gradient always
  // takes the first.
  void FindLengths(const KernelArgs& args) const {
    int64_t* lengths = lengths_.In(args.scratch);
    std::fill_n(lengths, g_.batches, 1);
    const int64_t all = g_.batches * g_.queries;
    for (int64_t token :
         absl::MakeSpan(args.in<int64_t>(g_.key + 1), g_.tokens_read)) {
      if (token < 0) token += all;
      if (token < 0 || token >= all) continue;
      int64_t& length = lengths[token / g_.queries];
      length = std::max(length, token % g_.queries + 1);
    }
  }

  // Drops the keys that no query sees, and the last queries if they are not
  // read or have no gradient. The gradients that the block leaves out are zero.
  void Trim(Block& block) const {
    mask_.Narrow(MaskOf(block), block);
    if (reuses_) {  // Packed keys start at a panel.
      const int64_t extra = block.start % gemm_.panel_columns();
      block.start -= extra;
      block.keys += extra;
      block.reach += extra;
    }
    if (g_.tokens_read > 0) {
      const int64_t length =
          lengths_.In(block.worker.args.scratch)[block.batch];
      block.rows = std::clamp<int64_t>(length - block.first, 0, block.rows);
    }
    if (!g_.is_gradient) return;
    const auto clear = [&](const HeadPlace& place, int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) {
        std::fill_n(Out(block, place) + row * place.stride, place.width, 0.0F);
      }
    };
    const auto is_zero = [&](int64_t row) {
      return IsZero(In(block, g_.y).From(row, 0).data, g_.y.width);
    };
    const int64_t rows = block.rows;
    // The first block starts the sums of dk and dv.
    const int64_t fewest = block.first > 0 ? 0 : 1;
    while (trims_ && block.rows > fewest && is_zero(block.rows - 1))
      --block.rows;
    clear(g_.q, block.rows, rows);
    if (gives_mask_) std::fill_n(MaskGradient(block), rows * g_.keys, 0.0F);
    if (block.first > 0) return;
    for (const HeadPlace& place : {g_.dk, g_.dv}) {
      clear(place, -block.start, 0);
      clear(place, block.keys, g_.keys - block.start);
    }
  }

  const float* MaskOf(const Block& block) const {
    return block.worker.args.in<float>(g_.mask);
  }

  // The block's rows of it.
  float* MaskGradient(const Block& block) const {
    return block.worker.args.out<float>(kAttentionParts) + FirstScore(block, 0);
  }

  void GiveMaskGradient(const Block& block, const float* d_scores) const {
    for (int64_t row = 0; gives_mask_ && row < block.rows; ++row) {
      std::copy_n(d_scores + row * stride_, block.keys,
                  MaskGradient(block) + row * g_.keys + block.start);
    }
  }

  void Multiply(const Block& block, const Product& product, Areas later,
                Panels panels = {}) const {
    gemm_.Run(product, block.worker.Own(gemm_scratch_),
              {.later = later, .panels = panels});
  }

  // For a product whose b is the block's rows of keys or values.
  void MultiplyByKeyRows(const Block& block, Product product,
                         ReusedFactor& factor, Areas later) const {
    if (!reuses_) return Multiply(block, product, later);
    Matrix head = std::exchange(product.b, {});
    head.data -= block.start * head.stride;
    Multiply(block, product, later,
             factor.Rows(head, block.start, block.start + block.keys));
  }

  int64_t KeptOffset(const Block& block) const {
    return FirstScore(block, 0) / g_.keys * stride_;
  }

  // The block's kept probabilities, if any.
  Area Kept(const Block& block) const {
    if (!g_.keeps) return {};
    const float* all = g_.is_gradient ? block.worker.args.in<float>(g_.key + 2)
                                      : block.worker.args.out<float>(1);
    return Stretch(all, KeptOffset(block),
                   KeptOffset(block) + block.rows * stride_);
  }

  float* Scores(const Block& block) const {
    return block.worker.Own(probabilities_);
  }

  ScoreRows RowsOf(const Block& block) const {
    return {block.rows, block.keys, stride_, block.reach};
  }

  void ComputeScores(const Block& block, Areas later) const {
    float* scores = Scores(block);
    const Matrix terms = mask_.Terms(MaskOf(block), block, scores, stride_);
    const bool is_row = terms.stride == 0;
    MultiplyByKeyRows(block,
                      {.m = block.rows,
                       .k = g_.q.width,
                       .n = block.keys,
                       .a = In(block, g_.q),
                       .b = In(block, g_.k).Transposed(),
                       .c = scores,
                       .c_stride = stride_,
                       .scale = scale_,
                       .bias = is_row ? terms.data : nullptr,
                       .addend = is_row ? Matrix() : terms,
                       .staircase = {.end_column = block.reach}},
                      block.worker.for_scores, later);
  }

  // A softmax and its gradient spread anything that is not finite over its
  // whole row. So the first column tells whether a block needs more care.
  bool IsSpoilt(const Block& block, const float* rows) const {
    for (int64_t row = 0; row < block.rows; ++row) {
      if (!std::isfinite(rows[row * stride_])) return true;
    }
    return false;
  }

  void StopGradients(const Block& block, float* d_scores) const {
    for (int64_t row = 0; mask_.replaces() && row < block.rows; ++row) {
      float* first = d_scores + row * stride_;
      if (!std::isfinite(*first) ||
          mask_.MayWeighFillers(MaskOf(block), block, row)) {
        mask_.StopGradients(MaskOf(block), block, row, first);
      }
    }
  }

  void ReplaceScores(const Block& block, bool in_all_rows) const {
    for (int64_t row = 0; mask_.replaces() && row < block.rows; ++row) {
      if (in_all_rows || mask_.MayWeighFillers(MaskOf(block), block, row)) {
        mask_.Replace(MaskOf(block), block, row, Scores(block) + row * stride_);
      }
    }
  }

  // Before dropout. In most rows, adding a term hides a score as well as
  // replacing it would, unless that is NaN or +inf. So the sum is tried first.
  const float* Probabilities(const Block& block, Areas later) const {
    float* scores = Scores(block);
    float* p =
        g_.keeps ? block.worker.args.out<float>(1) + KeptOffset(block) : scores;
    ComputeScores(block, later);
    ReplaceScores(block, /*in_all_rows=*/false);
    scores_.softmax(scores, p, RowsOf(block), zero_blind_rows_);
    if (mask_.replaces() && IsSpoilt(block, p)) {
      ComputeScores(block, {});
      ReplaceScores(block, /*in_all_rows=*/true);
      scores_.softmax(scores, p, RowsOf(block), zero_blind_rows_);
    }
    for (int64_t row = 0; zero_masked_rows_ && row < block.rows; ++row) {
      float* first = p + row * stride_;
      if (std::isnan(*first)) std::fill_n(first, block.keys, 0.0F);
    }
    return p;
  }

  // Returns `from` if there is no dropout, and else `to`.
  const float* Drop(const Block& block, const float* from, float* to) const {
    if (ratio_ == 0) return from;
    const host::RandomStream stream(*block.worker.args.in<int64_t>(g_.key),
                                    stream_);
    for (int64_t row = 0; row < block.rows; ++row) {
      rows_.dropout(stream, offset_ + FirstScore(block, row) + block.start,
                    ratio_, from + row * stride_, to + row * stride_,
                    block.keys);
    }
    return to;
  }

  // The block's rows of an output are scale * scores * an input's key rows.
  void WeighKeyRows(const Block& block, const float* scores, float scale,
                    const HeadPlace& input, const HeadPlace& output,
                    Areas later) const {
    MultiplyByKeyRows(block,
                      {.m = block.rows,
                       .k = block.keys,
                       .n = input.width,
                       .a = {scores, stride_},
                       .b = In(block, input),
                       .c = Out(block, output),
                       .c_stride = output.stride,
                       .scale = scale,
                       .staircase = {.end_term = block.reach}},
                      block.worker.to_weigh, later);
  }

  // The head's rows of an output gain scale * scores' * an input's query rows.
  void AddToKeyRows(const Block& block, const float* scores, float scale,
                    const HeadPlace& input, const HeadPlace& output,
                    Areas later) const {
    float* sum = Out(block, output);
    Multiply(block,
             {.m = block.keys,
              .k = block.rows,
              .n = input.width,
              .a = Matrix{scores, stride_}.Transposed(),
              .b = In(block, input),
              .c = sum,
              .c_stride = output.stride,
              .scale = scale,
              .addend = {block.first > 0 ? sum : nullptr, output.stride},
              .staircase = {.first_term = 1 - block.reach}},
             later);
  }

  void Forward(const Block& block, const Block& next) const {
    const float* p = Probabilities(block, {ColdIn(block, g_.v), Kept(block)});
    WeighKeyRows(block, Drop(block, p, Scores(block)), 1, g_.v, g_.y,
                 {ColdIn(next, g_.q), ColdIn(next, g_.k), ColdOut(next, g_.y)});
  }

  // Each product fetches what a later one is the first to touch.
  void Backward(const Block& block, const Block& next) const {
    const float* p = g_.keeps ? Kept(block).data : Probabilities(block, {});
    float* d_scores = block.worker.Own(d_scores_);
    MultiplyByKeyRows(block,
                      {.m = block.rows,
                       .k = g_.v.width,
                       .n = block.keys,
                       .a = In(block, g_.y),
                       .b = In(block, g_.v).Transposed(),
                       .c = d_scores,
                       .c_stride = stride_,
                       .staircase = {.end_column = block.reach}},
                      block.worker.for_d_scores,
                      {Kept(block), ColdOut(block, g_.dv)});
    Drop(block, d_scores, d_scores);
    scores_.softmax_grad(p, d_scores, RowsOf(block));
    // A filler is its score, and so has that gradient.
    if (mask_.fills()) GiveMaskGradient(block, d_scores);
    StopGradients(block, d_scores);
    if (!mask_.fills()) GiveMaskGradient(block, d_scores);
    AddToKeyRows(block, Drop(block, p, Scores(block)), 1, g_.y, g_.dv,
                 {ColdIn(block, g_.k), ColdOut(block, g_.q)});
    WeighKeyRows(block, d_scores, scale_, g_.k, g_.q,
                 {ColdIn(block, g_.q), ColdOut(block, g_.dk)});
    AddToKeyRows(block, d_scores, scale_, g_.q, g_.dk,
                 {ColdIn(next, g_.y), ColdIn(next, g_.v),
                  g_.keeps ? Area() : ColdIn(next, g_.q),
                  g_.keeps ? Area() : ColdIn(next, g_.k)});
  }

  RowRoutines rows_ = GetRowRoutines();
  ScoreRoutines scores_ = GetScoreRoutines();
  AttentionGeometry g_;
  AttentionMask mask_;
  int64_t block_rows_;
  int64_t blocks_;
  int64_t stride_;  // Of the scores.
  float scale_;
  double ratio_;
  int64_t stream_;
  int64_t offset_;
  bool zero_masked_rows_;
  bool zero_blind_rows_;
  bool gives_mask_;
  bool trims_;
  Gemm gemm_;
  Split split_;
  host::ScratchLayout layout_;
  Floats gemm_scratch_;
  Floats probabilities_;
  Floats d_scores_;
  bool reuses_;  // Whether keys and values are packed once for several blocks.
  Floats score_panels_;
  Floats weighed_panels_;
  Floats d_score_panels_;
  host::ScratchArray<int64_t> lengths_;
};

}  // namespace

void AddAttentionKernels(Registry& registry) {
  for (const op::Key key : {op::kAttention, op::kAttentionGrad}) {
    AddWideningKernel(registry, key, KernelOf<Attention>, HasF32Elements);
  }
  for (const op::Key key : {kAttention, kAttentionGrad}) {
    AddKernel(registry, key, KernelOf<Attention>, [](const Node& node) {
      return node.input().dtype() == DType::kF32 || MultipliesPairs();
    });
  }
}

}  // namespace benday::cpu
