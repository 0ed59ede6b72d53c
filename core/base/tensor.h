// Tensors in host memory.

#ifndef BENDAY_CORE_BASE_TENSOR_H_
#define BENDAY_CORE_BASE_TENSOR_H_

#include <algorithm>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/types/span.h"
#include "core/base/dtype.h"
#include "core/base/status.h"
#include "core/base/tensor_type.h"

namespace benday {

// Of every allocation and arena buffer. Borrowed memory and views are aligned
// only to their element, so kernels must not rely on it.
inline constexpr int64_t kAlignment = 64;

// A type and its elements. Copies share the elements, as a shared_ptr would;
// Clone() makes new ones.
class Tensor {
 public:
  Tensor() = default;

  // Fails if the type is invalid or there is no memory. The pages of a large
  // tensor cost nothing until they are written.
  static absl::StatusOr<Tensor> Zeros(TensorType type);

  // Small tensors for code to state. `shape` must hold exactly the `values`.
  template <typename T>
  static Tensor Of(Shape shape, const std::vector<T>& values) {
    Tensor tensor = *Zeros({DTypeOf<T>(), std::move(shape)});
    std::copy_n(values.begin(),
                std::min<int64_t>(tensor.size(), std::ssize(values)),
                tensor.mutable_values<T>().begin());
    return tensor;
  }
  static Tensor OfStrings(Shape shape, std::vector<std::string> texts);
  static Tensor Scalar(DType dtype, double value);  // A string is empty.

  // A view of memory that outlives the tensor, or that `owner` keeps alive.
  static Tensor Borrow(TensorType type, const void* data,
                       std::shared_ptr<const void> owner = nullptr);

  // A type without elements, for a weight whose values are kept elsewhere.
  static Tensor Placeholder(TensorType type);

  const TensorType& type() const { return type_; }
  DType dtype() const { return type_.dtype; }
  const Shape& shape() const { return type_.shape; }
  int64_t size() const { return type_.size(); }
  int64_t bytes() const { return type_.bytes(); }

  bool has_data() const { return data_ != nullptr; }
  const void* data() const { return data_.get(); }
  void* mutable_data() { return data_.get(); }

  // T must be the C++ type of dtype().
  template <typename T>
  absl::Span<const T> values() const {
    return {static_cast<const T*>(data()), static_cast<size_t>(size())};
  }
  template <typename T>
  absl::Span<T> mutable_values() {
    return {static_cast<T*>(mutable_data()), static_cast<size_t>(size())};
  }

  // Elements of any type, converted as by Cast().
  double DoubleAt(int64_t index) const;
  std::vector<double> ToDoubles() const;
  Ints ToInts() const;

  std::string_view StringAt(int64_t index) const;  // Of strings only.

  // Whether writing to the elements can affect no one else.
  bool is_exclusive() const { return !borrowed_ && data_.use_count() == 1; }

  absl::StatusOr<Tensor> Clone() const;

  // Shares the elements if the type is already `dtype`. Floats become integers
  // by truncation and saturation, with NaN as 0; integers wrap, and so does
  // anything that becomes a narrow integer. Floats of 8 and 4 bits take the
  // nearest value. Nothing converts to or from strings.
  absl::StatusOr<Tensor> Cast(DType dtype) const;

  // The bytes that a file has for elements of under 8 bits, the first in the
  // lowest bits; and from such bytes, the elements. Other types pass unchanged.
  absl::StatusOr<Tensor> Packed() const;
  absl::StatusOr<Tensor> Unpacked(const TensorType& type) const;

  // The same elements under a `shape` of the same size.
  Tensor Reshaped(Shape shape) const;

  // The same type, and the same bits or texts.
  bool operator==(const Tensor& other) const;

 private:
  TensorType type_;
  std::shared_ptr<void> data_;
  bool borrowed_ = false;
};

using TensorMap = std::map<std::string, Tensor, std::less<>>;

// The type of Tensor::Packed().
TensorType PackedType(const TensorType& type);

// Gives each of `count` packed elements of `bits` bits a byte.
void UnpackBits(const uint8_t* packed, int bits, int64_t count, uint8_t* bytes);

// Converts `count` elements, as Tensor::Cast() does.
void CastElements(DType from, const void* source, DType to, void* destination,
                  int64_t count);

}  // namespace benday

#endif  // BENDAY_CORE_BASE_TENSOR_H_
