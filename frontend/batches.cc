#include "frontend/batches.h"

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <optional>
#include <random>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/crc/crc32c.h"
#include "absl/types/span.h"
#include "core/base/rounding.h"
#include "frontend/checkpoints/saved_state.h"
#include "frontend/rows/row_layouts.h"
#include "frontend/trainer/trainer_impl.h"

namespace benday {
namespace {

constexpr int64_t kDefaultBatchSize = 32;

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
                                   const RowLayout& layout,
                                   absl::Span<const int64_t> rows) {
  TensorMap batch;
  for (const auto& [name, tensor] : data) {
    if (layout.shared.contains(name)) {
      batch[name] = tensor;
      continue;
    }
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
TensorMap RowsOfRank(const Communicator& ranks, TensorMap batch,
                     const RowLayout& layout, int64_t unit) {
  const int64_t rows = layout.rows;
  const int64_t units = CeilDiv(rows, unit);
  const auto start = [&](int64_t rank) {
    return std::min(rows, unit * (units / ranks.size() * rank +
                                  std::min(rank, units % ranks.size())));
  };
  const int64_t first = start(ranks.rank());
  for (auto& [name, tensor] : batch) {
    TensorType type = tensor.type();
    if (layout.shared.contains(name)) continue;
    const int64_t row_bytes = type.bytes() / rows;
    type.shape[0] = start(ranks.rank() + 1) - first;
    tensor = Tensor::Borrow(
        type, static_cast<const char*>(tensor.data()) + first * row_bytes);
  }
  return batch;
}

absl::Status CheckCanSplit(const BatchAxis& axis, const TensorMap& data) {
  if (const absl::Status status = axis.CheckIsFirst(); !status.ok()) {
    return Invalid(status.message(), "; give the data as a list of batches");
  }
  return data.empty() ? Invalid("the data has no arrays") : absl::OkStatus();
}

absl::StatusOr<Batches> Split(const BatchAxis& axis, TensorMap data,
                              const RowLayout& layout,
                              std::optional<int64_t> batch_size, bool evenly) {
  const int64_t rows = layout.rows;
  if (rows == 0 || layout.shared.size() == data.size()) {
    return Invalid("the data has no rows");
  }
  const int64_t unit = axis.fixed_size().value_or(1);
  const int64_t wanted = batch_size.value_or(RoundUp(kDefaultBatchSize, unit));
  if (wanted < 1) return Invalid("batch_size must be at least 1, not ", wanted);
  const int64_t size = std::min(wanted, rows);
  const int64_t count = CeilDiv(rows, size);
  int64_t last = rows - (count - 1) * size;
  if (evenly && last < size / 2) last = (size + last) / 2;

  auto for_each = [data, layout, size, count, last](
                      std::optional<uint64_t> shuffle,
                      const Batches::Visitor& visit) -> absl::Status {
    // One batch has nothing to gain from it.
    const Ints order =
        RowOrder(layout.rows, count > 1 ? shuffle : std::nullopt);
    for (int64_t i = 0, start = 0; i < count; ++i) {
      const int64_t end = i + 1 == count
                              ? layout.rows
                              : std::min(start + size, layout.rows - last);
      ABSL_ASSIGN_OR_RETURN(
          TensorMap batch,
          PickRows(data, layout,
                   absl::MakeConstSpan(order).subspan(start, end - start)));
      ABSL_RETURN_IF_ERROR(visit(batch));
      start = end;
    }
    return absl::OkStatus();
  };
  return Batches{
      .for_each = std::move(for_each),
      .count = count,
      .repeatable = true,
      .fingerprint = [data = std::move(data)] { return DigestOf(data); },
      .batch_size = size};
}

absl::crc32c_t Extended(absl::crc32c_t crc, const Tensor& tensor, int64_t first,
                        int64_t count) {
  if (tensor.dtype() != DType::kString) {
    const int64_t width = ByteWidth(tensor.dtype());
    return absl::ExtendCrc32c(
        crc, {static_cast<const char*>(tensor.data()) + (first * width),
              static_cast<size_t>(count * width)});
  }
  for (int64_t i = first; i < first + count; ++i) {
    crc = absl::ExtendCrc32cByZeroes(
        absl::ExtendCrc32c(crc, tensor.StringAt(i)), 1);
  }
  return crc;
}

}  // namespace

uint64_t DigestRows(const TensorMap& batch) {
  int64_t rows = 0;
  for (const auto& [name, tensor] : batch) {
    if (!tensor.shape().empty()) rows = std::max(rows, tensor.shape()[0]);
  }
  uint64_t sum = 0;
  for (int64_t row = 0; row < rows; ++row) {
    absl::crc32c_t crc{0};
    for (const auto& [name, tensor] : batch) {
      const bool has_rows =
          !tensor.shape().empty() && tensor.shape()[0] == rows;
      if (!has_rows && row > 0) continue;
      const int64_t count = has_rows ? tensor.size() / rows : tensor.size();
      if (has_rows) {
        crc = Extended(crc, tensor, row * count, count);
      } else {
        sum += static_cast<uint32_t>(
            Extended(absl::crc32c_t{0}, tensor, 0, count));
      }
    }
    // A CRC is linear, so sums of bare ones would miss labels that swap rows.
    const uint64_t bits = static_cast<uint32_t>(crc);
    sum += bits * bits * (bits | 1);
  }
  return sum;
}

absl::StatusOr<Batches> SplitIntoBatches(const std::vector<ValueInfo>& inputs,
                                         TensorMap data,
                                         std::optional<int64_t> batch_size) {
  const BatchAxis axis(inputs);
  ABSL_RETURN_IF_ERROR(CheckCanSplit(axis, data));
  ABSL_ASSIGN_OR_RETURN(const RowLayout layout, FindRowLayout(axis, data));
  return Split(axis, std::move(data), layout, batch_size, /*evenly=*/false);
}

absl::StatusOr<Batches> SplitIntoBatches(Trainer& trainer, TensorMap data,
                                         std::optional<int64_t> batch_size) {
  TrainerImpl& impl = TrainerImpl::Of(trainer);
  const BatchAxis& axis = impl.batch_axis();
  ABSL_RETURN_IF_ERROR(CheckCanSplit(axis, data));
  ABSL_ASSIGN_OR_RETURN(const RowLayout layout, impl.LayoutOf(data));
  const TensorMap kept = data;
  ABSL_ASSIGN_OR_RETURN(Batches batches,
                        Split(axis, std::move(data), layout, batch_size,
                              impl.has_running_statistics()));
  // Better to hear now than after an epoch that the last one cannot be filled.
  const int64_t over = layout.rows % batches.batch_size.value_or(1);
  if (axis.fixed_size() && over > 0) {
    ABSL_ASSIGN_OR_RETURN(const TensorMap last,
                          PickRows(kept, layout, RowOrder(over, std::nullopt)));
    ABSL_RETURN_IF_ERROR(impl.CheckCanCut(last));
  }
  return batches;
}

absl::StatusOr<Batches> DivideAmongRanks(Trainer& trainer, Batches data) {
  TrainerImpl& impl = TrainerImpl::Of(trainer);
  ABSL_RETURN_IF_ERROR(impl.batch_axis().CheckIsFirst());
  Batches own = data;
  own.repeatable = false;
  own.for_each = [&impl, data = std::move(data)](
                     std::optional<uint64_t> shuffle,
                     const Batches::Visitor& visit) {
    Communicator& ranks = *impl.ranks();
    const auto divide = [&](const TensorMap& batch) -> absl::Status {
      ABSL_ASSIGN_OR_RETURN(const RowLayout layout, impl.LayoutOf(batch));
      if (layout.rows == 0 || layout.shared.size() == batch.size()) {
        return Invalid("a batch has no rows to divide");
      }
      std::string what = absl::StrCat("a batch of ", layout.rows, " rows");
      if (data.repeatable) what += " with the digest " + DigestOf(batch);
      ABSL_RETURN_IF_ERROR(ranks.Agree(what));
      return visit(RowsOfRank(ranks, batch, layout,
                              impl.batch_axis().fixed_size().value_or(1)));
    };
    return ranks.ShareErrors([&]() -> absl::Status {
      ABSL_RETURN_IF_ERROR(data.for_each(shuffle, divide));
      return ranks.Agree("the end of the data");
    });
  };
  return own;
}

}  // namespace benday
