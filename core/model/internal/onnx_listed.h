// Tensors whose elements a file lists as numbers, in a field for their type.

#ifndef BENDAY_CORE_MODEL_INTERNAL_ONNX_LISTED_H_
#define BENDAY_CORE_MODEL_INTERNAL_ONNX_LISTED_H_

#include "core/base/status.h"
#include "core/base/tensor.h"
#include "onnx/onnx_pb.h"

namespace benday {

// Also takes halves that are two to a number, which their count shows. In a
// file `by_popart`, the bytes of a type that is narrower than its field lie
// packed at the front of the list.
absl::StatusOr<Tensor> ReadListed(const onnx::TensorProto& proto,
                                  const TensorType& type, bool by_popart);

// In ONNX's layout, unless it `pairs_halves`. `packed` is a Tensor::Packed().
void WriteListed(const Tensor& packed, bool pairs_halves,
                 onnx::TensorProto& proto);

}  // namespace benday

#endif  // BENDAY_CORE_MODEL_INTERNAL_ONNX_LISTED_H_
