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
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "core/base/internal/storage_type.h"
#include "core/base/rounding.h"
#include "core/base/string_elements.h"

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
  if (IsNarrowInteger(to)) {
    const int mask = (1 << BitWidth(to)) - 1;
    std::array<int64_t, kStorageBlock> whole;
    CastElements(from, source, DType::kI64, whole.data(), count);
    for (int64_t i = 0; i < count; ++i) bytes[i] = whole[i] & mask;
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
    for (int64_t i = 0; i < count; ++i)
      bytes[i] = EncodeNarrowFloat(to, reals[i]);
  } else if (IsNarrowInteger(from) &&
             IsInteger(to)) {  // Wraps, as integers do.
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

TensorType PackedType(const TensorType& type) {
  const int bits = BitWidth(type.dtype);
  if (bits >= 8) return type;
  return {DType::kU8, {CeilDiv(type.size(), 8 / bits)}};
}

void UnpackBits(const uint8_t* packed, int bits, int64_t count,
                uint8_t* bytes) {
  const int mask = (1 << bits) - 1;
  for (int64_t i = 0; i < count; ++i) {
    bytes[i] = (packed[i * bits / 8] >> (i * bits % 8)) & mask;
  }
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

Tensor Tensor::OfStrings(Shape shape, std::vector<std::string> texts) {
  struct Storage {
    std::vector<std::string> texts;
    std::vector<StringElement> elements;
  };
  Tensor tensor = Placeholder({DType::kString, std::move(shape)});
  const auto storage = std::make_shared<Storage>(std::move(texts));
  for (const std::string& text : storage->texts) {
    storage->elements.push_back(&text);
  }
  storage->elements.resize(tensor.size() + 1);  // Never without an address.
  tensor.data_ = {storage, static_cast<void*>(storage->elements.data())};
  return tensor;
}

Tensor Tensor::Scalar(DType dtype, double value) {
  Tensor tensor = *Zeros({dtype, {}});
  if (dtype == DType::kString) return tensor;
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

std::string_view Tensor::StringAt(int64_t index) const {
  return TextOf(values<StringElement>()[index]);
}

absl::StatusOr<Tensor> Tensor::Clone() const {
  if (!has_data()) return *this;
  if (dtype() == DType::kString) {
    std::vector<std::string> texts;
    texts.reserve(size());
    for (int64_t i = 0; i < size(); ++i) texts.emplace_back(StringAt(i));
    return OfStrings(shape(), std::move(texts));
  }
  ABSL_ASSIGN_OR_RETURN(Tensor copy, Zeros(type_));
  std::memcpy(copy.mutable_data(), data(), bytes());
  return copy;
}

absl::StatusOr<Tensor> Tensor::Cast(DType dtype) const {
  if (dtype == type_.dtype) return *this;
  if (dtype == DType::kString || type_.dtype == DType::kString) {
    return Invalid("cannot convert ", LongDTypeName(type_.dtype), " to ",
                   LongDTypeName(dtype));
  }
  if (!has_data()) return Placeholder({dtype, shape()});
  ABSL_ASSIGN_OR_RETURN(Tensor result, Zeros({dtype, shape()}));
  CastElements(type_.dtype, data(), dtype, result.mutable_data(), size());
  return result;
}

absl::StatusOr<Tensor> Tensor::Packed() const {
  const int bits = BitWidth(dtype());
  if (bits >= 8) return *this;
  if (!has_data()) return Placeholder(PackedType(type_));
  ABSL_ASSIGN_OR_RETURN(Tensor packed, Zeros(PackedType(type_)));
  const absl::Span<const uint8_t> from = values<uint8_t>();
  const absl::Span<uint8_t> to = packed.mutable_values<uint8_t>();
  for (size_t i = 0; i < from.size(); ++i) {
    to[i * bits / 8] |= (from[i] & ((1 << bits) - 1)) << (i * bits % 8);
  }
  return packed;
}

absl::StatusOr<Tensor> Tensor::Unpacked(const TensorType& type) const {
  if (BitWidth(type.dtype) >= 8) return *this;
  if (type_ != PackedType(type) || !has_data()) {
    return Invalid(type_.ToString(), " does not hold ", type.ToString());
  }
  ABSL_ASSIGN_OR_RETURN(Tensor elements, Zeros(type));
  UnpackBits(values<uint8_t>().data(), BitWidth(type.dtype), type.size(),
             elements.mutable_values<uint8_t>().data());
  return elements;
}

Tensor Tensor::Reshaped(Shape shape) const {
  Tensor result = *this;
  result.type_.shape = std::move(shape);
  return result;
}

bool Tensor::operator==(const Tensor& other) const {
  if (type_ != other.type_) return false;
  if (data() == other.data()) return true;
  if (!has_data() || !other.has_data()) return false;
  if (dtype() == DType::kString) {
    return std::ranges::equal(values<StringElement>(),
                              other.values<StringElement>(), {}, TextOf,
                              TextOf);
  }
  return std::memcmp(data(), other.data(), bytes()) == 0;
}

}  // namespace benday
