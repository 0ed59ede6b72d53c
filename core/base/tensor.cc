#include "core/base/tensor.h"

#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <limits>
#include <memory>
#include <type_traits>
#include <utility>
#include <vector>

#include "core/base/internal/storage_type.h"

namespace benday {
namespace {

// Large blocks come straight from the kernel: they are zero without being
// touched, and freeing one always lowers the resident size.
std::shared_ptr<void> AllocateZeroed(int64_t bytes) {
  constexpr int64_t kMapFrom = 256 << 10;
  if (bytes >= kMapFrom) {
    void* block = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (block == MAP_FAILED) return nullptr;
    madvise(block, bytes, MADV_HUGEPAGE);  // A hint, so failure is no matter.
    return {block, [bytes](void* mapped) { munmap(mapped, bytes); }};
  }
  const int64_t rounded = (bytes / kAlignment + 1) * kAlignment;
  void* block = std::aligned_alloc(kAlignment, rounded);
  if (block == nullptr) return nullptr;
  std::memset(block, 0, rounded);
  return {block, std::free};
}

template <typename To, typename From>
To Convert(From value) {
  if constexpr (std::is_same_v<To, bool>) {
    return value != From{};
  } else if constexpr (std::is_integral_v<To> && !std::is_integral_v<From>) {
    using Limits = std::numeric_limits<To>;
    const auto real = static_cast<double>(value);
    if (std::isnan(real)) return 0;
    if (real <= static_cast<double>(Limits::min())) return Limits::min();
    if (real >= static_cast<double>(Limits::max())) return Limits::max();
    return static_cast<To>(real);
  } else if constexpr (sizeof(To) == 2 && !std::is_integral_v<To> &&
                       sizeof(From) < 8) {
    return static_cast<To>(static_cast<float>(value));
  } else {
    return static_cast<To>(value);
  }
}

constexpr int64_t kStorageBlock = 256;

// For at most a block, where either type is storage-only.
void CastStored(DType from, const void* source, DType to, void* destination,
                int64_t count) {
  auto* bytes = static_cast<uint8_t*>(destination);
  if (IsFourBit(to)) {
    std::array<int64_t, kStorageBlock> whole;
    CastElements(from, source, DType::kI64, whole.data(), count);
    for (int64_t i = 0; i < count; ++i) bytes[i] = whole[i] & 0xF;
    return;
  }
  std::array<double, kStorageBlock> reals;
  if (IsStorageOnly(from)) {
    std::transform(static_cast<const uint8_t*>(source),
                   static_cast<const uint8_t*>(source) + count, reals.begin(),
                   [from](uint8_t bits) { return DecodeStored(from, bits); });
  } else {
    CastElements(from, source, DType::kF64, reals.data(), count);
  }
  if (IsStorageOnly(to)) {
    for (int64_t i = 0; i < count; ++i) bytes[i] = EncodeFloat8(to, reals[i]);
  } else if (IsFourBit(from) && IsInteger(to)) {  // Wraps, as integers do.
    std::array<int8_t, kStorageBlock> whole;
    CastElements(DType::kF64, reals.data(), DType::kI8, whole.data(), count);
    CastElements(DType::kI8, whole.data(), to, destination, count);
  } else {
    CastElements(DType::kF64, reals.data(), to, destination, count);
  }
}

}  // namespace

void CastElements(DType from, const void* source, DType to, void* destination,
                  int64_t count) {
  if (IsStorageOnly(from) || IsStorageOnly(to)) {
    for (int64_t i = 0; i < count; i += kStorageBlock) {
      CastStored(from, static_cast<const char*>(source) + i * ByteWidth(from),
                 to, static_cast<char*>(destination) + i * ByteWidth(to),
                 std::min(kStorageBlock, count - i));
    }
    return;
  }
  VisitDType(from, [&]<typename From>(From) {
    VisitDType(to, [&]<typename To>(To) {
      const auto* in = static_cast<const From*>(source);
      std::transform(in, in + count, static_cast<To*>(destination),
                     [](From value) { return Convert<To>(value); });
    });
  });
}

absl::StatusOr<Tensor> Tensor::Zeros(TensorType type) {
  ABSL_RETURN_IF_ERROR(type.Validate());
  Tensor tensor = Placeholder(std::move(type));
  tensor.data_ = AllocateZeroed(tensor.bytes());
  if (!tensor.has_data()) {
    return absl::ResourceExhaustedError(
        absl::StrCat("cannot allocate ", BytesToString(tensor.bytes())));
  }
  return tensor;
}

Tensor Tensor::Scalar(DType dtype, double value) {
  Tensor tensor = *Zeros({dtype, {}});
  CastElements(DType::kF64, &value, dtype, tensor.mutable_data(), 1);
  return tensor;
}

Tensor Tensor::Borrow(TensorType type, const void* data,
                      std::shared_ptr<const void> owner) {
  if (type.size() == 0) return *Zeros(std::move(type));  // `data` may be null.
  Tensor tensor = Placeholder(std::move(type));
  tensor.data_ = {std::const_pointer_cast<void>(std::move(owner)),
                  const_cast<void*>(data)};
  tensor.borrowed_ = true;
  return tensor;
}

Tensor Tensor::Placeholder(TensorType type) {
  Tensor tensor;
  tensor.type_ = std::move(type);
  return tensor;
}

double Tensor::DoubleAt(int64_t index) const {
  double value = 0;
  CastElements(dtype(),
               static_cast<const char*>(data()) + index * ByteWidth(dtype()),
               DType::kF64, &value, 1);
  return value;
}

std::vector<double> Tensor::ToDoubles() const {
  std::vector<double> result(size());
  CastElements(dtype(), data(), DType::kF64, result.data(), size());
  return result;
}

Ints Tensor::ToInts() const {
  Ints result(size());
  CastElements(dtype(), data(), DType::kI64, result.data(), size());
  return result;
}

absl::StatusOr<Tensor> Tensor::Clone() const {
  if (!has_data()) return *this;
  ABSL_ASSIGN_OR_RETURN(Tensor copy, Zeros(type_));
  std::memcpy(copy.mutable_data(), data(), bytes());
  return copy;
}

absl::StatusOr<Tensor> Tensor::Cast(DType dtype) const {
  if (dtype == type_.dtype) return *this;
  if (!has_data()) return Placeholder({dtype, shape()});
  ABSL_ASSIGN_OR_RETURN(Tensor result, Zeros({dtype, shape()}));
  CastElements(type_.dtype, data(), dtype, result.mutable_data(), size());
  return result;
}

Tensor Tensor::Reshaped(Shape shape) const {
  Tensor result = *this;
  result.type_.shape = std::move(shape);
  return result;
}

bool Tensor::operator==(const Tensor& other) const {
  if (type_ != other.type_) return false;
  if (data() == other.data()) return true;
  return has_data() && other.has_data() &&
         std::memcmp(data(), other.data(), bytes()) == 0;
}

}  // namespace benday
