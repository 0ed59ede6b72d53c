// What the name and the values of an initializer say about where it came from.
// Tests of values stop at the first element that decides them, so they hardly
// read a learned tensor.

#ifndef BENDAY_FRONTEND_WEIGHTS_INITIALIZER_TRAITS_H_
#define BENDAY_FRONTEND_WEIGHTS_INITIALIZER_TRAITS_H_

#include <cstdint>
#include <string_view>

#include "core/base/tensor.h"

namespace benday {

enum class NameKind : uint8_t {
  kParameter,  // "encoder.norm.weight"
  kBuffer,     // "attention.causal_mask"
  kFolded,     // "onnx::MatMul_12": computed from a parameter or a buffer.
  kGenerated,  // "val_12": either that or a constant.
  kConstant,   // "/layer/Constant_output_0"
  kOther,
};

NameKind ClassifyName(std::string_view name);

// Whether an exporter chose it, so that it tells nothing of the tensor.
bool IsMadeUp(std::string_view name);

// All elements are equal.
bool IsUniform(const Tensor& tensor);

// Uniform, or all multiples of a half: written down, and not learned.
bool IsRegular(const Tensor& tensor);

// Zeros, with either ones or very negative numbers.
bool IsMask(const Tensor& tensor);

// Rows of sines or cosines of the position, the frequencies for them, or the
// slopes of a linear bias by position.
bool IsPositionTable(const Tensor& tensor);

// For a tensor of one element: whether its name or its digits show a parameter,
// and no number that someone wrote or that follows from a formula. One that a
// module stored may also be a round number, as a parameter's start is.
bool IsLearnedScalar(std::string_view name, const Tensor& tensor,
                     bool of_module);

}  // namespace benday

#endif  // BENDAY_FRONTEND_WEIGHTS_INITIALIZER_TRAITS_H_
