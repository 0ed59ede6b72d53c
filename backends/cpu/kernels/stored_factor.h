// A node's right factor, read from a weight as that is stored.

#ifndef BENDAY_BACKENDS_CPU_KERNELS_STORED_FACTOR_H_
#define BENDAY_BACKENDS_CPU_KERNELS_STORED_FACTOR_H_

#include <cstdint>
#include <memory>
#include <optional>

#include "backends/cpu/forms.h"
#include "backends/cpu/gemm/coded_weight.h"
#include "backends/cpu/gemm/float_matrix.h"
#include "backends/cpu/gemm/paired_matrix.h"
#include "backends/cpu/ops.h"
#include "ops/regions.h"

namespace benday::cpu {

class StoredFactor {
 public:
  // The factor in the memory of one run.
  class Placed {
   public:
    // `weight` is the node's inputs from the second on.
    Placed(const StoredFactor& factor, const void* const* weight) {
      if (factor.floats_) floats_ = factor.floats_->At(*weight);
      if (factor.pairs_) pairs_ = factor.pairs_->At(*weight);
      if (factor.coded_) coded_ = factor.coded_->At(weight);
    }

    const StoredMatrix* matrix() const {
      if (floats_) return &*floats_;
      if (pairs_) return &*pairs_;
      return coded_ ? &*coded_ : nullptr;
    }

   private:
    std::optional<FloatMatrix> floats_;
    std::optional<PairedMatrix> pairs_;
    std::optional<CodedWeight> coded_;
  };

  // [k,n], after any transpose.
  StoredFactor(const Node& node, int64_t k, int64_t n, bool transposed) {
    if (node.is(kCodedMatMul) || node.is(kCodedOutputLayer)) {
      codes_ =
          std::make_shared<CodedMatrix>(node.attrs(), Part(node.inputs(), 1));
      coded_.emplace(*codes_, transposed);
    } else if (IsPaired(node.attrs().GetString("form"))) {
      pairs_.emplace(k, n);
    } else {
      floats_.emplace(k, n, node.input(1).dtype(),
                      node.attrs().GetString("form"), transposed);
    }
  }

 private:
  std::optional<FloatMatrix> floats_;
  std::optional<PairedMatrix> pairs_;
  std::shared_ptr<const CodedMatrix> codes_;
  std::optional<CodedWeight> coded_;
};

}  // namespace benday::cpu

#endif  // BENDAY_BACKENDS_CPU_KERNELS_STORED_FACTOR_H_
