// The ops that stock losses add to a model. They never reach an exported file.

#ifndef BENDAY_FRONTEND_LOSS_OPS_H_
#define BENDAY_FRONTEND_LOSS_OPS_H_

namespace benday::loss_op {

inline constexpr char kDomain[] = "ai.benday";

// The sum of the products of the elements of (output, gradient), which have one
// shape. Attributes: the names of the `output` and of the gradient's `input`.
inline constexpr char kInnerProduct[] = "InnerProduct";

// Each of the others takes (output, labels), and perhaps a flag for each row of
// the output that is false for padding. It gives the mean loss and the number
// of labels that it is a mean of. The first two also give how many were
// predicted.

// Attributes: the class `axis`, and the `softmax_axis` of a bypassed Softmax.
inline constexpr char kCrossEntropy[] = "CrossEntropy";
inline constexpr char kBinaryCrossEntropy[] = "BinaryCrossEntropy";
inline constexpr char kMeanSquaredError[] = "MeanSquaredError";
inline constexpr char kMeanAbsoluteError[] = "MeanAbsoluteError";

}  // namespace benday::loss_op

#endif  // BENDAY_FRONTEND_LOSS_OPS_H_
