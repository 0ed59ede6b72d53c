// The cross entropy of a frozen layer, and its slopes, a block of classes at a
// time. A row's slope is the mean of the classes' weights under its softmax,
// less the label's. That mean is summed as the blocks pass, relative to the
// largest logit so far, so the logits never leave the caches and the weight is
// fetched once for both products.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <utility>

#include "backends/cpu/gemm/gemm.h"
#include "backends/cpu/gemm/stored_matrix.h"
#include "backends/cpu/kernels/kernels.h"
#include "backends/cpu/kernels/stored_factor.h"
#include "backends/cpu/simd/rows.h"
#include "backends/cpu/threads.h"
#include "backends/host/scratch.h"
#include "core/base/rounding.h"
#include "ops/composites/vocabulary.h"

namespace benday::cpu {
namespace {

// More rows would share the packing of a weight no better.
constexpr int64_t kMostRows = 1536;

// Few rows take more classes, or each product would be mostly its cold start.
int64_t BlockClasses(int64_t rows) {
  constexpr int64_t kFewest = 512;
  constexpr int64_t kLogits = 256 << 10;
  return RoundUp(CeilDiv(kLogits, rows), kFewest);
}

int64_t ClassesOf(const Node& node) {
  const Shape weight = node.is(kCodedOutputLayer)
                           ? node.attrs().GetInts("shape")
                           : node.input(1).shape();
  return weight[node.attrs().GetBool("transpose_b") ? 0 : 1];
}

// What a row has met so far. The label stays out of its sums, or a confident
// row's small slope would be the difference of two large vectors.
struct RowState {
  float largest = std::numeric_limits<float>::lowest();
  float others = 0;    // The sum of exp(logit - largest).
  float labelled = 0;  // Its logit.
};

class OutputLayer {
 public:
  OutputLayer(const Node& node, int threads)
      : threads_(threads),
        labels_(node.input_count() - 1),
        all_rows_(node.input().dim(0)),
        width_(node.input().dim(1)),
        classes_(ClassesOf(node)),
        most_rows_(CeilDiv(all_rows_, CeilDiv(all_rows_, kMostRows))),
        block_(std::min(classes_, BlockClasses(most_rows_))),
        // An odd number of lines, so that rows use different cache sets.
        stride_((CeilDiv(block_, kLineFloats) | 1) * kLineFloats),
        to_logits_(node, width_, classes_, node.attrs().GetBool("transpose_b")),
        to_slopes_(node, classes_, width_,
                   !node.attrs().GetBool("transpose_b")),
        forward_(most_rows_, width_, block_, false, threads),
        backward_(most_rows_, block_, width_, false, threads),
        gemm_scratch_(layout_.Add<float>(
            std::max(forward_.scratch_size(), backward_.scratch_size()))),
        logits_(layout_.Add<float>(most_rows_ * stride_)),
        states_(layout_.Add<RowState>(most_rows_)),
        label_weights_(layout_.Add<float>(width_, threads)) {}

  int64_t scratch_bytes() const { return layout_.bytes(); }

  void Run(const KernelArgs& args) const {
    const StoredFactor::Placed to_logits(to_logits_, &args.inputs[1]);
    const StoredFactor::Placed to_slopes(to_slopes_, &args.inputs[1]);
    for (int64_t first = 0; first < all_rows_; first += most_rows_) {
      const Rows rows = {.count = std::min(most_rows_, all_rows_ - first),
                         .x = args.in<float>() + first * width_,
                         .labels = args.in<int64_t>(labels_) + first,
                         .losses = args.out<float>(0) + first,
                         .slopes = args.out<float>(1) + first * width_,
                         .scratch = args.scratch};
      std::fill_n(states_.In(args.scratch), rows.count, RowState());
      for (int64_t start = 0; start < classes_; start += block_) {
        AddBlock(rows, start, StoredPart(*to_logits.matrix(), 0, start),
                 StoredPart(*to_slopes.matrix(), start, 0));
      }
      Finish(rows, *to_logits.matrix());
    }
  }

 private:
  struct Rows {
    int64_t count;
    const float* x;
    const int64_t* labels;
    float* losses;
    float* slopes;
    void* scratch;
  };

  void AddBlock(const Rows& rows, int64_t start, const StoredMatrix& to_logits,
                const StoredMatrix& to_slopes) const {
    const int64_t classes = std::min(block_, classes_ - start);
    float* logits = logits_.In(rows.scratch);
    forward_.Run({.m = rows.count,
                  .k = width_,
                  .n = classes,
                  .a = {rows.x, width_},
                  .c = logits,
                  .c_stride = stride_},
                 gemm_scratch_.In(rows.scratch), {.stored = &to_logits});
    Split(rows.count, static_cast<double>(classes), threads_)
        .Share([&](int, int64_t begin, int64_t end) {
          for (int64_t i = begin; i < end; ++i) {
            Exponentiate(rows, i, start, classes, logits + i * stride_);
          }
        });
    backward_.Run({.m = rows.count,
                   .k = classes,
                   .n = width_,
                   .a = {logits, stride_},
                   .c = rows.slopes,
                   .c_stride = width_,
                   .addend = {start > 0 ? rows.slopes : nullptr, width_}},
                  gemm_scratch_.In(rows.scratch), {.stored = &to_slopes});
  }

  void Exponentiate(const Rows& rows, int64_t i, int64_t start, int64_t classes,
                    float* logits) const {
    RowState& state = states_.In(rows.scratch)[i];
    const float largest = routines_.max.row(logits, nullptr, classes);
    if (largest > state.largest) {
      const float factor = std::exp(state.largest - largest);
      state.largest = largest;
      state.others *= factor;
      float* slope = rows.slopes + i * width_;
      const int64_t summed = start > 0 ? width_ : 0;
#pragma omp simd
      for (int64_t j = 0; j < summed; ++j) slope[j] *= factor;
    }
    if (const int64_t label = rows.labels[i];
        label >= start && label < start + classes) {
      state.labelled = std::exchange(logits[label - start],
                                     -std::numeric_limits<float>::infinity());
    }
    routines_.exponentiate(logits, state.largest, logits, classes);
    state.others += routines_.sum.row(logits, nullptr, classes);
  }

  void Finish(const Rows& rows, const StoredMatrix& to_logits) const {
    Split(rows.count, static_cast<double>(width_), threads_)
        .Share([&](int part, int64_t begin, int64_t end) {
          float* weights = label_weights_.In(rows.scratch, part);
          for (int64_t i = begin; i < end; ++i) {
            FinishRow(rows, i, to_logits, weights);
          }
        });
  }

  void FinishRow(const Rows& rows, int64_t i, const StoredMatrix& to_logits,
                 float* weights) const {
    float* slope = rows.slopes + i * width_;
    const int64_t label = rows.labels[i];
    if (label < 0 || label >= classes_) {
      rows.losses[i] = 0;
      std::fill_n(slope, width_, 0.0F);
      return;
    }
    const RowState state = states_.In(rows.scratch)[i];
    const double labelled = state.labelled - state.largest;
    const double sum = state.others + std::exp(labelled);
    rows.losses[i] = static_cast<float>(std::log(sum) - labelled);
    const auto scale = static_cast<float>(1 / sum);
    to_logits.ReadColumn(label, 0, width_, weights);
#pragma omp simd
    for (int64_t j = 0; j < width_; ++j) {
      slope[j] = (slope[j] - state.others * weights[j]) * scale;
    }
  }

  RowRoutines routines_ = GetRowRoutines();
  int threads_;
  int labels_;  // Which input.
  int64_t all_rows_;
  int64_t width_;
  int64_t classes_;
  int64_t most_rows_;
  int64_t block_;
  int64_t stride_;  // Of the logits.
  StoredFactor to_logits_;
  StoredFactor to_slopes_;
  Gemm forward_;
  Gemm backward_;
  host::ScratchLayout layout_;
  host::ScratchArray<float> gemm_scratch_;
  host::ScratchArray<float> logits_;
  host::ScratchArray<RowState> states_;
  host::ScratchArray<float> label_weights_;
};

}  // namespace

void AddOutputLayerKernels(Registry& registry) {
  for (const op::Key key :
       {op::kLinearCrossEntropy, kStoredOutputLayer, kCodedOutputLayer}) {
    AddKernel(registry, key, KernelOf<OutputLayer>, HasF32Elements);
  }
}

}  // namespace benday::cpu
