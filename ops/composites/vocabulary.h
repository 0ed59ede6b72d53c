// The keys and meanings of the composites beyond those of ops/vocabulary.h.

#ifndef BENDAY_OPS_COMPOSITES_VOCABULARY_H_
#define BENDAY_OPS_COMPOSITES_VOCABULARY_H_

#include <string>

#include "core/base/status.h"
#include "core/ir/graph.h"
#include "ops/vocabulary.h"  // IWYU pragma: export

namespace benday::op {

// rms_norm(x: [..,N], scale: [N]) epsilon=E: x / sqrt(mean(x^2) + E) * scale.
// rms_norm_grad(x, scale, dy) epsilon=E -> dx.
// They may overwrite x and dy.
inline constexpr Key kRmsNorm = "rms_norm";
inline constexpr Key kRmsNormGrad = "rms_norm_grad";

// rotary(x, cosines, sines) transposed=0: x * cosines + (-v, u) * sines, where
// u and v are the halves of each row of x. The tables have one shape, which
// broadcasts to that of x and has rows as long. With the flag, the transpose of
// that linear map. May overwrite x.
inline constexpr Key kRotary = "rotary";

// silu(x): x * sigmoid(x), and silu_grad(x, dy) -> dx. Both are elementwise.
inline constexpr Key kSilu = "silu";
inline constexpr Key kSiluGrad = "silu_grad";

// gate(x, z): silu(x) * z, and gate_grad(x, z, dy) -> dx, dz. Both are
// elementwise.
inline constexpr Key kGate = "gate";
inline constexpr Key kGateGrad = "gate_grad";

// linear_cross_entropy(x: [N,K], w, labels: i64[N]) transpose_b=0 rows=R
//     -> losses: [N], slopes: [N,K]
// The cross_entropy of matmul(x, w), and the gradient of each loss by its row
// of x. It holds the logits of R rows at most. Only x may need a gradient.
inline constexpr Key kLinearCrossEntropy = "linear_cross_entropy";

// blend(x, picks: i64[T,N], weights: [T,N]) axis=A: position n along the axis
// is the sum over t of weights[t,n] times position picks[t,n] of x, as gather
// reads it. blend_grad(dy, picks, weights) axis=A size=S -> dx, with S
// positions.
inline constexpr Key kBlend = "blend";
inline constexpr Key kBlendGrad = "blend_grad";

// take_from_rows(x: [..,N], positions: i64[..,M]) -> [..,M]: the elements of
// each row at its positions, which are in [0, N) and broadcast along the other
// axes.
inline constexpr Key kTakeFromRows = "take_from_rows";

// A flag of attention_grad without a band: a fourth output is the gradient of
// the mask, as [B,H,S,T].
inline constexpr char kGivesMask[] = "gives_mask";

// A flag of attention and its gradient: a row whose scores are all -inf gives
// zeros. Unlike `zero_masked_rows`, it leaves any other NaN to be noticed.
inline constexpr char kZeroBlindRows[] = "zero_blind_rows";

// An attribute of attention and its gradient, for a model that selects a finite
// filler. It says which terms of the mask replace their scores, and so stop
// their gradients even in a row that sees nothing else. They must be so low
// that other rows give them no probability, whether or not a score is added.
inline constexpr char kFills[] = "fills";
inline constexpr char kFillsNonzero[] = "nonzero";
inline constexpr char kFillsOutside[] = "outside";  // Of the band.
inline constexpr char kFillsLowest[] = "lowest";

// Those of the last two kinds are far below this, since anything may be added.
inline constexpr double kAboveFillers = -1e30;

inline absl::Status CheckFills(const Attributes& attrs) {
  const std::string fills = attrs.GetString(kFills);
  if (fills.empty() || fills == kFillsNonzero || fills == kFillsLowest ||
      (fills == kFillsOutside && attrs.Has("band"))) {
    return absl::OkStatus();
  }
  return Invalid(
      "fills are the nonzero terms, the lowest, or those outside a band");
}

// What the mask of an attention with these `scores` must broadcast to.
inline absl::StatusOr<Shape> MaskShape(const Attributes& attrs, Value mask,
                                       Shape scores) {
  ABSL_RETURN_IF_ERROR(CheckFills(attrs));
  if (!attrs.Has("band")) return scores;
  const Ints band = attrs.GetInts("band");
  if (attrs.GetBool(kGivesMask)) return Invalid("a band gives no mask");
  if (band.size() != 2 || band[0] < -scores[2] || band[0] > band[1] ||
      band[1] > scores[3] || mask.dim(-2) != 3 || mask.dim(-1) != scores[3]) {
    return Invalid(
        "a band needs two diagonals in order, and a mask of three rows");
  }
  scores[2] = 3;
  return scores;
}

}  // namespace benday::op

#endif  // BENDAY_OPS_COMPOSITES_VOCABULARY_H_
