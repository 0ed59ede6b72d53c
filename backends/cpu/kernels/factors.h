// How the kernels of products read a node's factors.

#ifndef BENDAY_BACKENDS_CPU_KERNELS_FACTORS_H_
#define BENDAY_BACKENDS_CPU_KERNELS_FACTORS_H_

#include "backends/cpu/forms.h"
#include "backends/cpu/ops.h"
#include "backends/cpu/simd/gemm.h"
#include "core/base/dtype.h"
#include "core/ir/graph.h"

namespace benday::cpu {

inline Factors FactorsOf(const Node& product) {
  return product.attrs().GetBool("rounds") ? Factors::kRounded
                                           : Factors::kExact;
}

// False if it has a factor or a result of bf16 that this machine cannot take as
// it lies, or a branch whose u is still to be rounded.
inline bool CanMultiply(const Node& product) {
  const Attributes& attrs = product.attrs();
  if (!MultipliesPairs() &&
      (IsPaired(attrs.GetString("form")) || attrs.Has("gives"))) {
    return false;
  }
  if (const int u = Terms(product).branch;
      u > 0 && FactorsOf(product) == Factors::kRounded) {
    return MultipliesPairs() && product.input(u).dtype() == DType::kBF16;
  }
  const bool is_stored =
      product.attrs().Has("form") || product.is(kCodedMatMul);
  return MultipliesPairs() ||
         (product.input(0).dtype() == DType::kF32 &&
          (is_stored || product.input(1).dtype() == DType::kF32));
}

// The matrices of one factor, which lie one after another.
class FactorLayout {
 public:
  FactorLayout(const Node& product, int input)
      : FactorLayout(product.input(input),
                     product.attrs().GetBool(input == 0 ? "transpose_a"
                                                        : "transpose_b")) {}

  FactorLayout(Value factor, bool transposed)
      : first_{.transposed = transposed,
               .paired = factor.dtype() == DType::kBF16} {
    if (factor.rank() < 2) return;  // Codes.
    first_.stride = first_.Floats(factor.dim(-1));
  }

  bool transposed() const { return first_.transposed; }

  // The matrix that starts after so many elements.
  Matrix At(const void* data, int64_t elements = 0) const {
    Matrix matrix = first_;
    matrix.data = static_cast<const float*>(data) + first_.Floats(elements);
    return matrix;
  }

 private:
  Matrix first_;
};

}  // namespace benday::cpu

#endif  // BENDAY_BACKENDS_CPU_KERNELS_FACTORS_H_
