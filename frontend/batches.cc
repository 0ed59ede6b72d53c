#include "frontend/batches.h"

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <optional>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include "absl/types/span.h"
#include "core/base/rounding.h"
#include "frontend/parts.h"
#include "frontend/saved_state.h"

namespace benday {
namespace {

constexpr int64_t kDefaultBatchSize = 32;

absl::StatusOr<int64_t> CountRows(const TensorMap& data) {
  if (data.empty()) return Invalid("the data has no arrays");
  const auto& [first_name, first] = *data.begin();
  for (const auto& [name, tensor] : data) {
    if (tensor.shape().empty()) {
      return Invalid("'", name, "' is a scalar, and has no rows to batch");
    }
    if (tensor.shape()[0] != first.shape()[0]) {
      return Invalid("'", first_name, "' has ", first.shape()[0],
                     " rows, but '", name, "' has ", tensor.shape()[0]);
    }
  }
  if (first.shape()[0] == 0) return Invalid("the data has no rows");
  return first.shape()[0];
}

// Not std::shuffle, whose result may differ between standard libraries.
Ints RowOrder(int64_t rows, std::optional<uint64_t> shuffle) {
  Ints order(rows);
  std::iota(order.begin(), order.end(), 0);
  if (shuffle) {
    std::mt19937_64 random(*shuffle);
    for (int64_t i = rows - 1; i > 0; --i) {
      std::swap(order[i], order[random() % (i + 1)]);
    }
  }
  return order;
}

absl::StatusOr<TensorMap> PickRows(const TensorMap& data,
                                   absl::Span<const int64_t> rows) {
  TensorMap batch;
  for (const auto& [name, tensor] : data) {
    TensorType type = tensor.type();
    const int64_t row_bytes = type.bytes() / type.shape[0];
    type.shape[0] = std::ssize(rows);
    ABSL_ASSIGN_OR_RETURN(batch[name], Tensor::Zeros(type));
    const char* from = static_cast<const char*>(tensor.data());
    char* to = static_cast<char*>(batch[name].mutable_data());
    for (int64_t row : rows)
      to = std::copy_n(from + row * row_bytes, row_bytes, to);
  }
  return batch;
}

// Ranks get whole units of rows, and the first ranks get any that are over.
TensorMap RowsOfRank(const Communicator& ranks, TensorMap batch, int64_t rows,
                     int64_t unit) {
  const int64_t units = CeilDiv(rows, unit);
  const auto start = [&](int64_t rank) {
    return std::min(rows, unit * (units / ranks.size() * rank +
                                  std::min(rank, units % ranks.size())));
  };
  const int64_t first = start(ranks.rank());
  for (auto& [name, tensor] : batch) {
    TensorType type = tensor.type();
    if (type.rank() == 0) continue;
    const int64_t row_bytes = type.bytes() / rows;
    type.shape[0] = start(ranks.rank() + 1) - first;
    tensor = Tensor::Borrow(
        type, static_cast<const char*>(tensor.data()) + first * row_bytes);
  }
  return batch;
}

}  // namespace

absl::StatusOr<Batches> SplitIntoBatches(const std::vector<ValueInfo>& inputs,
                                         TensorMap data,
                                         std::optional<int64_t> batch_size) {
  if (const absl::Status status = CheckBatchIsFirst(inputs); !status.ok()) {
    return Invalid(status.message(), "; give the data as a list of batches");
  }
  ABSL_ASSIGN_OR_RETURN(const int64_t rows, CountRows(data));
  const int64_t unit = FixedBatchSize(inputs).value_or(1);
  const int64_t wanted = batch_size.value_or(RoundUp(kDefaultBatchSize, unit));
  if (wanted < 1) return Invalid("batch_size must be at least 1, not ", wanted);
  const int64_t size = std::min(wanted, rows);

  auto for_each = [data = std::move(data), rows, size](
                      std::optional<uint64_t> shuffle,
                      const Batches::Visitor& visit) -> absl::Status {
    const Ints order = RowOrder(rows, shuffle);
    for (int64_t start = 0; start < rows; start += size) {
      ABSL_ASSIGN_OR_RETURN(
          TensorMap batch,
          PickRows(data, absl::MakeConstSpan(order).subspan(start, size)));
      ABSL_RETURN_IF_ERROR(visit(batch));
    }
    return absl::OkStatus();
  };
  return Batches{std::move(for_each), CeilDiv(rows, size),
                 /*repeatable=*/true};
}

absl::StatusOr<Batches> DivideAmongRanks(Communicator& ranks,
                                         const std::vector<ValueInfo>& inputs,
                                         Batches data) {
  ABSL_RETURN_IF_ERROR(CheckBatchIsFirst(inputs));
  const int64_t unit = FixedBatchSize(inputs).value_or(1);
  auto for_each = [&ranks, data, unit](std::optional<uint64_t> shuffle,
                                       const Batches::Visitor& visit) {
    const auto divide = [&](const TensorMap& batch) -> absl::Status {
      ABSL_ASSIGN_OR_RETURN(const int64_t rows, CountBatchRows(batch));
      if (rows == 0) return Invalid("a batch has no rows to divide");
      std::string what = absl::StrCat("a batch of ", rows, " rows");
      if (data.repeatable) what += " with the digest " + DigestOf(batch);
      ABSL_RETURN_IF_ERROR(ranks.Agree(what));
      return visit(RowsOfRank(ranks, batch, rows, unit));
    };
    return ranks.ShareErrors([&]() -> absl::Status {
      ABSL_RETURN_IF_ERROR(data.for_each(shuffle, divide));
      return ranks.Agree("the end of the data");
    });
  };
  return Batches{std::move(for_each), data.count};
}

}  // namespace benday
