// Cuts a batch into the equal parts that a model sees in turn.

#ifndef BENDAY_FRONTEND_ROWS_PARTS_H_
#define BENDAY_FRONTEND_ROWS_PARTS_H_

#include <cstdint>
#include <optional>
#include <set>
#include <string>

#include "core/base/status.h"
#include "core/base/tensor.h"

namespace benday {

// An optional input, bool[batch], that tells rows from filler.
inline constexpr char kRealRows[] = "benday/real_rows";

// An optional input, an f64 scalar: 1 on a rank that has rows, and 0 by
// default.
inline constexpr char kHasRows[] = "benday/has_rows";

// Which arrays of a batch have rows, along their first axes.
struct RowLayout {
  int64_t rows = 0;
  std::set<std::string> shared;  // The others, which every row sees whole.
};

struct PartRule {
  int64_t count = 1;            // How many to aim for.
  std::optional<int64_t> rows;  // Of each part. Overrides `count`.

  // Inputs whose filler is zeros, and no copy of the first rows.
  std::set<std::string> zeroed;
};

struct Parts {
  // Shares the elements of `batch`, and holds only as long as that does.
  TensorMap At(int64_t index) const;

  // Adds an input that every part sees whole.
  void Share(const std::string& name, Tensor value);

  // Repeats those inputs for each part, which makes `batch` what a Task takes.
  absl::Status Stack();

  // Inputs like those of a part, but with that many rows and no filler.
  absl::StatusOr<TensorMap> Example(int64_t rows) const;

  std::set<std::string> InputsWithRows() const;
  bool has_filler() const { return batch.contains(kRealRows); }

  // Says that the shapes and positions in an error are those of a part.
  absl::Status Explain(const absl::Status& status) const;

  TensorMap batch;                    // With any filler, and then kRealRows.
  RowLayout layout;                   // Without filler.
  int64_t count = 1;                  // 0 for a rank without rows.
  std::optional<int64_t> fixed_rows;  // Of a part, if the model fixes them.
};

absl::StatusOr<Parts> CutIntoParts(const TensorMap& batch, RowLayout layout,
                                   const PartRule& rule);

// For a rank whose `batch` has no rows: no parts, and that many `rows` of zeros
// for the step to be compiled for.
absl::StatusOr<Parts> NoParts(const TensorMap& batch, RowLayout layout,
                              int64_t rows);

// The first rows of `tensor`, which repeat if it has fewer. That makes valid
// input, which is typical enough not to upset a batch's statistics.
absl::StatusOr<Tensor> WithRows(const Tensor& tensor, int64_t rows);

// The names and types of its arrays, as a key.
std::string SignatureOf(const TensorMap& batch);

}  // namespace benday

#endif  // BENDAY_FRONTEND_ROWS_PARTS_H_
