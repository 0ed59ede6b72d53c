// Adds ONNX's ops to a ModelBuilder, in the form that its opset has for them.

#ifndef BENDAY_MODELS_BERT_ONNX_WRITER_H_
#define BENDAY_MODELS_BERT_ONNX_WRITER_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "core/model/model_builder.h"

namespace benday::bert {

using Id = std::string;  // The name of a tensor. Empty for none.
using Ids = std::vector<Id>;

inline constexpr int64_t kOldestOpset = 9;

// After an error, every method adds nothing and returns empty ids.
class OnnxWriter {
 public:
  explicit OnnxWriter(ModelBuilder& builder) : builder_(builder) {}

  ModelBuilder& builder() const { return builder_; }
  int64_t opset() const { return builder_.opset(); }

  bool ok() const { return status_.ok(); }
  absl::Status TakeStatus() { return std::exchange(status_, {}); }
  void Record(const absl::Status& status) { status_.Update(status); }

  template <typename... Parts>
  Id Fail(const Parts&... parts) {
    Record(Invalid(parts...));
    return {};
  }

  // For each node that is added, unless the builder's scope has the attribute.
  Attributes& defaults() { return defaults_; }

  // What the builder knows. An axis may count from the end.
  std::optional<int64_t> RankOf(const Id& x) const;
  std::optional<int64_t> SizeOf(const Id& x, int64_t axis) const;

  Ids Node(ModelNode node);
  Id Op(std::string_view type, Ids inputs, Attributes attrs = {});

  Id Constant(Tensor tensor);
  Id Scalar(DType dtype, double value);
  Id Vector(const Ints& values);

  Id Add(const Id& x, const Id& y) { return Op("Add", {x, y}); }
  Id Sub(const Id& x, const Id& y) { return Op("Sub", {x, y}); }
  Id Mul(const Id& x, const Id& y) { return Op("Mul", {x, y}); }
  Id Cast(const Id& x, DType dtype);
  Id Convert(const Id& x, DType from, DType to);
  Id Clamp(const Id& x, DType dtype, double limit);  // To [-limit, limit].

  // In `shape`, 0 keeps the size of that axis and -1 takes what is left.
  Id Reshape(const Id& x, const Ints& shape);
  Id ReshapeLike(const Id& x, const Id& like);
  Id Transpose(const Id& x, const Ints& perm);
  Id Unsqueeze(const Id& x, const Ints& axes);
  Id Slice(const Id& x, int64_t axis, int64_t start, int64_t size);
  Id Gather(const Id& x, const Id& indices, int64_t axis);

  // Over all axes if `axes` is empty.
  Id Reduce(std::string_view type, const Id& x, const Ints& axes, bool keep);

  // The size of an axis of `x`, as a scalar.
  Id Length(const Id& x, int64_t axis);

  // 0, 1, ... below the scalar `length`.
  Id Range(const Id& length);
  Id Range(int64_t length);

  // `indices` as int64, which fail the run unless they are below `length`.
  Id Checked(const Id& indices, const Id& length);

  // In training mode, where the opset can say so.
  Id Dropout(const Id& x, double ratio);

 private:
  const std::vector<Dim>* ShapeOf(const Id& x) const;

  ModelBuilder& builder_;
  Attributes defaults_;
  absl::Status status_;
};

// Adds "`name`/" to the names of all that is added while it lives.
class NameScope {
 public:
  NameScope(OnnxWriter& writer, std::string_view name)
      : prefix_(writer.builder().scope().prefix), outer_(prefix_.size()) {
    if (!name.empty()) absl::StrAppend(&prefix_, name, "/");
  }
  NameScope(const NameScope&) = delete;
  NameScope& operator=(const NameScope&) = delete;
  ~NameScope() { prefix_.resize(outer_); }

 private:
  std::string& prefix_;
  size_t outer_;
};

}  // namespace benday::bert

#endif  // BENDAY_MODELS_BERT_ONNX_WRITER_H_
