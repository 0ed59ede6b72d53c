#include "backends/mpi/collectives.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <vector>

#include "backends/mpi/combine.h"
#include "core/base/rounding.h"

namespace benday::mpi {
namespace {

using Buffer = Exchange::Buffer;
using Kind = Exchange::Kind;

// Small enough that a round is still in the cache when it is summed and sent.
int64_t RoundBytes(int ranks) {
  constexpr int64_t kUnit = 64 << 10;
  constexpr int64_t kOfAllRanks = 4 << 20;
  return CeilDiv(kOfAllRanks / kUnit, ranks) * kUnit;
}

// A buffer as a matrix, with a flag for each row.
class Rows {
 public:
  Rows(const Buffer& buffer, DType dtype, uint8_t* used)
      : data_(static_cast<std::byte*>(buffer.data)),
        bytes_(buffer.row * ByteWidth(dtype)),
        used_(used, buffer.row > 0 ? buffer.count / buffer.row : 0) {}

  int64_t size() const { return std::ssize(used_); }
  int64_t CountUsed() const { return std::ranges::count(used_, 1); }
  bool IsSparse() const { return CountUsed() * 2 < size(); }

  void FlagUsed() const {
    for (int64_t i = 0; i < size(); ++i) {
      const std::byte* row = At(i);
      const bool is_zero =
          row[0] == std::byte{0} && std::memcmp(row, row + 1, bytes_ - 1) == 0;
      used_[i] = is_zero ? 0 : 1;
    }
  }

  // Brings the used rows to the front, and back to their places.
  void Pack() const {
    for (int64_t i = 0, front = 0; i < size(); ++i) {
      if (used_[i] != 0) Swap(i, front++);
    }
  }
  void Unpack() const {
    for (int64_t i = size(), front = CountUsed(); i-- > 0;) {
      if (used_[i] != 0) Swap(i, --front);
    }
  }

 private:
  std::byte* At(int64_t row) const { return data_ + row * bytes_; }
  void Swap(int64_t a, int64_t b) const {
    if (a != b) std::swap_ranges(At(a), At(a + 1), At(b));
  }

  std::byte* data_;
  int64_t bytes_;
  absl::Span<uint8_t> used_;
};

template <typename Visit>
void ForEachMatrix(const Exchange& exchange, uint8_t* used, Visit visit) {
  for (const Buffer& buffer : exchange.buffers) {
    const Rows rows(buffer, exchange.dtype, used);
    visit(buffer, rows);
    used += rows.size();
  }
}

}  // namespace

Collectives::Collectives(Transport& transport)
    : transport_(transport),
      round_bytes_(RoundBytes(transport.size())),
      shares_(transport.size()),
      inbox_(round_bytes_ * transport.size()),
      terms_(transport.size()) {}

absl::Status Collectives::Perform(const Exchange& exchange) {
  transport_.BeginExchange();
  const bool sums = exchange.kind <= Kind::kReduceScatter &&
                    exchange.combine == Exchange::Combine::kAdd;
  ABSL_RETURN_IF_ERROR(sums ? SumUsedRows(exchange) : Move(exchange));
  transport_.EndExchange();
  return absl::OkStatus();
}

// A batch touches few rows of an embedding table, so its gradient is mostly
// zeros. Only the rows that some rank uses are sent.
absl::Status Collectives::SumUsedRows(const Exchange& exchange) {
  int64_t count = 0;
  for (const Buffer& buffer : exchange.buffers) {
    if (buffer.row > 0) count += buffer.count / buffer.row;
  }
  if (count == 0) return Move(exchange);
  used_.resize(count);
  ForEachMatrix(exchange, used_.data(),
                [](const Buffer&, const Rows& rows) { rows.FlagUsed(); });
  ABSL_RETURN_IF_ERROR(Move({Kind::kAllReduce,
                             DType::kU8,
                             {{used_.data(), count}},
                             Exchange::Combine::kMax}));
  packed_.clear();
  whole_.clear();
  ForEachMatrix(
      exchange, used_.data(), [&](const Buffer& buffer, const Rows& rows) {
        if (!rows.IsSparse()) return whole_.push_back(buffer);
        rows.Pack();
        packed_.push_back({buffer.data, rows.CountUsed() * buffer.row});
      });
  ABSL_RETURN_IF_ERROR(Move({exchange.kind, exchange.dtype, whole_}));
  ABSL_RETURN_IF_ERROR(Move({Kind::kAllReduce, exchange.dtype, packed_}));
  ForEachMatrix(exchange, used_.data(), [](const Buffer&, const Rows& rows) {
    if (rows.IsSparse()) rows.Unpack();
  });
  return absl::OkStatus();
}

absl::Status Collectives::Move(const Exchange& exchange) {
  Divide(exchange);
  while (NextRound()) {
    if (exchange.kind <= Kind::kReduceScatter) {
      ABSL_RETURN_IF_ERROR(Collect(exchange));
    }
    if (exchange.kind != Kind::kReduceScatter) ABSL_RETURN_IF_ERROR(Spread());
  }
  return absl::OkStatus();
}

// An all-reduce cuts its buffers as if they were one, for fewer messages.
void Collectives::Divide(const Exchange& exchange) {
  constexpr int64_t kMinPiece = 1024;
  for (Share& share : shares_) {
    share.runs.clear();
    share.next = 0;
  }
  int64_t total = 0;
  for (const Buffer& buffer : exchange.buffers) total += buffer.count;
  const int64_t width = ByteWidth(exchange.dtype);
  int64_t piece = exchange.kind == Kind::kBroadcast
                      ? total
                      : std::max(CeilDiv(total, transport_.size()), kMinPiece);
  int64_t position = 0;
  for (const Buffer& buffer : exchange.buffers) {
    if (exchange.kind == Kind::kReduceScatter ||
        exchange.kind == Kind::kAllGather) {
      piece = CeilDiv(buffer.count, transport_.size());
      position = 0;
    }
    for (int64_t done = 0; done < buffer.count;) {
      const int64_t count =
          std::min(buffer.count - done, piece - position % piece);
      shares_[position / piece].runs.push_back(
          {static_cast<std::byte*>(buffer.data) + done * width, count * width});
      done += count;
      position += count;
    }
  }
}

bool Collectives::NextRound() {
  bool any = false;
  for (Share& share : shares_) {
    share.round.clear();
    for (int64_t room = round_bytes_;
         room > 0 && share.next < share.runs.size();) {
      Run& rest = share.runs[share.next];
      const int64_t bytes = std::min(room, rest.bytes);
      share.round.push_back({rest.data, bytes});
      rest = {rest.data + bytes, rest.bytes - bytes};
      if (rest.bytes == 0) ++share.next;
      room -= bytes;
      any = true;
    }
  }
  return any;
}

absl::Status Collectives::Collect(const Exchange& exchange) {
  const int self = transport_.rank();
  const int ranks = transport_.size();
  // Each rank starts with another, so that none gets all messages at once.
  for (int distance = 1; distance < ranks; ++distance) {
    const int other = (self + distance) % ranks;
    std::byte* place = &inbox_[other * round_bytes_];
    for (const Run& run : shares_[self].round) {
      transport_.Receive(other, place, run.bytes);
      place += run.bytes;
    }
    for (const Run& run : shares_[other].round) {
      transport_.Send(other, run.data, run.bytes);
    }
  }
  ABSL_RETURN_IF_ERROR(transport_.Finish());
  int64_t offset = 0;
  for (const Run& run : shares_[self].round) {
    for (int r = 0; r < ranks; ++r) {
      terms_[r] = r == self ? run.data : &inbox_[r * round_bytes_ + offset];
    }
    Combine(exchange.combine, exchange.dtype, terms_,
            run.bytes / ByteWidth(exchange.dtype), run.data);
    offset += run.bytes;
  }
  return absl::OkStatus();
}

absl::Status Collectives::Spread() {
  const int self = transport_.rank();
  const int ranks = transport_.size();
  for (int distance = 1; distance < ranks; ++distance) {
    const int other = (self + distance) % ranks;
    for (const Run& run : shares_[other].round) {
      transport_.Receive(other, run.data, run.bytes);
    }
    for (const Run& run : shares_[self].round) {
      transport_.Send(other, run.data, run.bytes);
    }
  }
  return transport_.Finish();
}

}  // namespace benday::mpi
