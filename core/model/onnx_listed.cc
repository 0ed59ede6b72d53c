#include "core/model/internal/onnx_listed.h"

#include <algorithm>
#include <cstdint>
#include <cstring>

#include "core/base/rounding.h"

namespace benday {
namespace {

using google::protobuf::RepeatedField;

// 16 and 8-bit floats are listed as their bits.
DType ListedAs(DType dtype) {
  if (dtype == DType::kF16 || dtype == DType::kBF16) return DType::kU16;
  return IsStorageOnly(dtype) ? DType::kU8 : dtype;
}

// Another tool may have added a tensor to PopART's file, in ONNX's layout. Only
// zeros follow packed bytes.
template <typename T>
bool IsPacked(const RepeatedField<T>& field, const TensorType& type,
              bool by_popart) {
  if (type.dtype == DType::kF16) return field.size() == CeilDiv(type.size(), 2);
  if (!by_popart || field.size() != type.size() || IsFloat(type.dtype) ||
      IsStorageOnly(type.dtype)) {
    return false;
  }
  const auto* bytes = reinterpret_cast<const char*>(field.data());
  return std::all_of(bytes + type.bytes(), bytes + (field.size() * sizeof(T)),
                     [](char byte) { return byte == 0; });
}

template <typename T>
absl::StatusOr<Tensor> Read(const RepeatedField<T>& field, TensorType type,
                            bool by_popart) {
  const DType dtype = type.dtype;
  if (!field.empty() && IsPacked(field, type, by_popart)) {
    if (dtype == DType::kBool) type.dtype = DType::kU8;
    ABSL_ASSIGN_OR_RETURN(const Tensor copy,
                          Tensor::Borrow(type, field.data()).Clone());
    return copy.Cast(dtype);
  }
  if (field.size() != type.size()) {
    return Invalid("it has ", field.size(), " values, but its shape ",
                   ShapeToString(type.shape), " needs ", type.size());
  }
  ABSL_ASSIGN_OR_RETURN(Tensor tensor, Tensor::Zeros(type));
  CastElements(DTypeOf<T>(), field.data(), ListedAs(dtype),
               tensor.mutable_data(), field.size());
  return tensor;
}

template <typename T>
void Write(const Tensor& tensor, bool in_pairs, RepeatedField<T>& field) {
  if (tensor.size() == 0) return;
  field.resize(static_cast<int>(CeilDiv(tensor.size(), in_pairs ? 2 : 1)));
  if (in_pairs) {
    std::memcpy(field.mutable_data(), tensor.data(), tensor.bytes());
    return;
  }
  CastElements(ListedAs(tensor.dtype()), tensor.data(), DTypeOf<T>(),
               field.mutable_data(), tensor.size());
}

}  // namespace

absl::StatusOr<Tensor> ReadListed(const onnx::TensorProto& proto,
                                  const TensorType& type, bool by_popart) {
  switch (type.dtype) {
    case DType::kF32:
      return Read(proto.float_data(), type, by_popart);
    case DType::kF64:
      return Read(proto.double_data(), type, by_popart);
    case DType::kI64:
      return Read(proto.int64_data(), type, by_popart);
    case DType::kU32:
    case DType::kU64:
      return Read(proto.uint64_data(), type, by_popart);
    default:
      return Read(proto.int32_data(), type, by_popart);
  }
}

void WriteListed(const Tensor& packed, bool pairs_halves,
                 onnx::TensorProto& proto) {
  const DType dtype = packed.dtype();
  if (dtype == DType::kF32) {
    Write(packed, false, *proto.mutable_float_data());
  } else if (dtype == DType::kF64) {
    Write(packed, false, *proto.mutable_double_data());
  } else if (dtype == DType::kI64) {
    Write(packed, false, *proto.mutable_int64_data());
  } else if (dtype == DType::kU32 || dtype == DType::kU64) {
    Write(packed, false, *proto.mutable_uint64_data());
  } else {
    Write(packed, pairs_halves && dtype == DType::kF16,
          *proto.mutable_int32_data());
  }
}

}  // namespace benday
