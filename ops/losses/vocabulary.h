// The ops that losses add to a model. They never reach an exported file.

#ifndef BENDAY_OPS_LOSSES_VOCABULARY_H_
#define BENDAY_OPS_LOSSES_VOCABULARY_H_

namespace benday::loss_op {

inline constexpr char kDomain[] = "ai.benday";

// The sum of the products of the elements of (output, gradient), which have one
// shape. Attributes: the names of the `output` and of the gradient's `input`.
inline constexpr char kInnerProduct[] = "InnerProduct";

// The stock losses take (output, labels, real_rows?), where the last has a flag
// for each row that is false for filler. They give the mean loss, and the
// number of labels that it is a mean of.
inline constexpr char kMeanSquaredError[] = "MeanSquaredError";
inline constexpr char kMeanAbsoluteError[] = "MeanAbsoluteError";
inline constexpr int kRealRowsInput = 2;

// With this input, which has a weight for each row, the mean is weighted, and
// the number of labels gives way to the f64 sum of their weights.
inline constexpr int kRowWeightsInput = 5;

// These two also give how many answers are right, and how many were judged. The
// second then gives how many labels that are 1 were found, and how many labels
// and predictions are 1. The attributes `class_weights` and `smoothing` are as
// the fields of StockLoss.
//
// If the output is no logits, the attribute `activation` says what it is. Two
// more inputs, (logits, activated), may then say that it is a rearrangement of
// `activated`, which is that function of `scale` times `logits`. A softmax is
// over `softmax_axis` or, if it `flattens`, over all axes from there on.
//
// The class axis is `axis`, or else that of the softmax, or else the one that
// fits the labels. Among several that fit, `likely_axis` decides, if it has one
// of any `likely_sizes`.
inline constexpr char kCrossEntropy[] = "CrossEntropy";
inline constexpr char kBinaryCrossEntropy[] = "BinaryCrossEntropy";
inline constexpr int kLogitsInput = 3;
inline constexpr int kActivatedInput = 4;

// (output, labels, real_rows?) -> how many answers are right, and how many were
// judged: none, unless the labels are indices into the output's last axis.
inline constexpr char kAccuracy[] = "Accuracy";

// As kCrossEntropy with only two outputs, for [batch, length, classes]: each
// position is scored against the next one's label.
inline constexpr char kNextToken[] = "NextToken";

// These give an input of a decoder or, if that is a scalar, what stands in for
// it, in the same type.
//
// (past, input_ids) -> one of no tokens, with the attributes `heads` and
// `size`.
inline constexpr char kPastOrEmpty[] = "PastOrEmpty";

// (mask, input_ids, past?) -> ones. With the flag `pads_right`, any other
// padding fails the run.
inline constexpr char kMaskOrOnes[] = "MaskOrOnes";

// (positions, input_ids, mask?) -> the number of unmasked tokens before each.
inline constexpr char kPositionsOrCounts[] = "PositionsOrCounts";

// Values of `activation`.
inline constexpr char kSoftmax[] = "softmax";
inline constexpr char kLogSoftmax[] = "log_softmax";
inline constexpr char kSigmoid[] = "sigmoid";
inline constexpr char kLogSigmoid[] = "log_sigmoid";

// Takes what kCrossEntropy does, and gives zeros that could be its labels.
inline constexpr char kExampleLabels[] = "ExampleLabels";

// The rest turn a loss into sums over rows, so that a batch can be cut.

// (x, real_rows) -> x, with zeros for filler. Position i along `axis` belongs
// to row i / `step`, modulo the number of rows.
inline constexpr char kWithoutFiller[] = "WithoutFiller";

// x -> f32 ones of that shape.
inline constexpr char kOnes[] = "Ones";

// (labels, class_weights?) -> what each label counts for in the mean of ONNX's
// two losses, with their attribute `ignore_index`.
inline constexpr char kLabelWeights[] = "LabelWeights";

// (mean, terms) -> the sum that a mean of `terms` over some axes came from.
inline constexpr char kSumOfMean[] = "SumOfMean";

// (mean, count) -> their product.
inline constexpr char kSumOfCounted[] = "SumOfCounted";

// (x, real_rows) -> the share of the real rows in x, which is proportional to
// the number of rows.
inline constexpr char kRealShare[] = "RealShare";

// (sum, parts, total?) -> what stands for the whole batch's sum in one part,
// such that the mean over the parts has the whole batch's value and gradient.
// Without `total` that is `parts` times `sum`, which is right where the loss is
// linear in it. With it, it is `total`, and has that gradient if `slope` is
// set.
inline constexpr char kWhole[] = "Whole";

// (x, like) -> x, in the element type of `like`.
inline constexpr char kInTypeOf[] = "InTypeOf";

// (sum, count, like) -> their quotient, in the type of `like`. With the flag
// `at_least_one`, a count of 0 is taken for 1.
inline constexpr char kMean[] = "Mean";

}  // namespace benday::loss_op

#endif  // BENDAY_OPS_LOSSES_VOCABULARY_H_
