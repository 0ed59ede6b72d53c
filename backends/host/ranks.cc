#include "backends/host/ranks.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string>
#include <utility>
#include <vector>

#include "absl/crc/crc32c.h"
#include "core/base/rounding.h"
#include "ops/vocabulary.h"
#include "patterns/replicate/vocabulary.h"

namespace benday::host {
namespace {

// The bytes of a whole that one rank's piece has, without the padding.
struct Piece {
  Piece(Value whole, const Communicator& ranks) {
    const int64_t all = whole.type().bytes();
    padded = CeilDiv(whole.size(), ranks.size()) * ByteWidth(whole.dtype());
    offset = std::min(padded * ranks.rank(), all);
    bytes = std::min(padded, all - offset);
  }

  int64_t padded;
  int64_t offset;
  int64_t bytes;
};

void Copy(const void* from, void* to, int64_t bytes) {
  if (bytes > 0 && from != to) std::memmove(to, from, bytes);
}

Exchange::Kind KindOf(const Node& start) {
  const std::string kind = start.attrs().GetString("kind");
  if (kind == op::kAllReduce) return Exchange::Kind::kAllReduce;
  return kind == op::kAllGather ? Exchange::Kind::kAllGather
                                : Exchange::Kind::kReduceScatter;
}

Exchange::Combine CombineOf(const Node& start) {
  const std::string combine = start.attrs().GetString("combine", "add");
  if (combine == "add") return Exchange::Combine::kAdd;
  if (combine == "mul") return Exchange::Combine::kMul;
  return combine == "max" ? Exchange::Combine::kMax : Exchange::Combine::kMin;
}

// Looking for rows of zeros takes a further round trip.
int64_t RowHint(Value value) {
  constexpr int64_t kMinBytes = 1 << 20;
  constexpr int64_t kMinRow = 8;
  if (value.type().bytes() < kMinBytes) return 0;
  const int64_t row = value.size() / value.dim(0);
  return row >= kMinRow ? row : 0;
}

Kernel PrepareStart(const Node& node, Communicator& ranks) {
  const Exchange exchange = {
      KindOf(node), node.input().dtype(), {}, CombineOf(node)};
  std::vector<Exchange::Buffer> buffers;
  std::vector<Piece> given;
  for (int i = 0; i < node.input_count(); ++i) {
    const Value whole = node.output(i);
    buffers.push_back({nullptr, whole.size(), RowHint(whole)});
    Piece& part = given.emplace_back(whole, ranks);
    if (exchange.kind == Exchange::Kind::kAllGather) continue;
    part.offset = 0;
    part.bytes = whole.type().bytes();
  }
  return {[&ranks, exchange, buffers, given](const KernelArgs& args) mutable {
    for (int i = 0; i < std::ssize(buffers); ++i) {
      buffers[i].data = args.outputs[i];
      Copy(args.inputs[i], args.out<std::byte>(i) + given[i].offset,
           given[i].bytes);
    }
    *static_cast<int64_t*>(args.outputs.back()) =
        ranks.Start({exchange.kind, exchange.dtype, buffers, exchange.combine});
    return absl::OkStatus();
  }};
}

Kernel PrepareFinish(const Node& node, Communicator& ranks) {
  Ints sizes;
  for (Value output : node.outputs()) sizes.push_back(output.type().bytes());
  return {[&ranks, sizes](const KernelArgs& args) -> absl::Status {
    ABSL_RETURN_IF_ERROR(
        ranks.Wait(*static_cast<const int64_t*>(args.inputs.back())));
    for (size_t i = 0; i < sizes.size(); ++i) {
      Copy(args.inputs[i], args.outputs[i], sizes[i]);
    }
    return absl::OkStatus();
  }};
}

Kernel PrepareShard(const Node& node, const Communicator& ranks) {
  return {[piece = Piece(node.input(), ranks)](const KernelArgs& args) {
    Copy(args.in<std::byte>() + piece.offset, args.outputs[0], piece.bytes);
    std::memset(args.out<std::byte>() + piece.bytes, 0,
                piece.padded - piece.bytes);
    return absl::OkStatus();
  }};
}

}  // namespace

absl::Status Ranks::Survey(const Graph& graph) {
  std::string list;
  ABSL_RETURN_IF_ERROR(AddExchanges(graph, /*is_certain=*/true, list));
  exchanges_ =
      absl::StrCat("a program whose exchanges have the digest ",
                   absl::Hex(static_cast<uint32_t>(absl::ComputeCrc32c(list))));
  return absl::OkStatus();
}

absl::Status Ranks::AddExchanges(const Graph& graph, bool is_certain,
                                 std::string& list) const {
  for (const Node* node : graph.nodes()) {
    if (node->is(op::kStartExchange) || node->is(op::kAgree)) {
      if (!is_certain) {
        return InContext(node->origin().source,
                         Unsupported("a collective cannot be in a branch, ",
                                     "which some ranks might not take"));
      }
      absl::StrAppend(&list, node->attrs().GetString("kind", "agree"),
                      node->attrs().GetString("combine", ""),
                      node->origin().tensor);
      for (Value output : node->outputs()) list += output.type().ToString();
    }
    for (const Region& region : node->regions()) {
      const size_t before = list.size();
      ABSL_RETURN_IF_ERROR(
          AddExchanges(*region, is_certain && !node->is(op::kBranch), list));
      if (list.size() > before) {
        absl::StrAppend(&list, "*", node->attrs().GetInt("count"));
      }
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<Kernel> Ranks::PrepareCollective(const Node& node) {
  const int64_t replicas = node.attrs().GetInt("replicas");
  if (replicas != communicator_.size() ||
      node.attrs().GetInt("group_size", replicas) != replicas) {
    return Invalid(node.op(), " must be for all ", communicator_.size(),
                   " ranks of the job");
  }
  if (node.is(op::kStartExchange)) return PrepareStart(node, communicator_);
  if (node.is(op::kFinishExchange)) return PrepareFinish(node, communicator_);
  if (node.is(op::kShard)) return PrepareShard(node, communicator_);
  if (node.is(op::kReplicaIndex)) {
    return Kernel{[rank = communicator_.rank()](const KernelArgs& args) {
      *args.out<int64_t>() = rank;
      return absl::OkStatus();
    }};
  }
  if (node.is(op::kAgree)) {
    return Kernel{[this](const KernelArgs& args) {
      agreed_ = *args.out<bool>() = true;
      return communicator_.Agree("the end of the checks", error_);
    }};
  }
  return Unsupported(node.op(), " cannot span processes");
}

void Ranks::Guard(const Node& node, Kernel& kernel) {
  kernel.run = [this, &node,
                run = std::move(kernel.run)](const KernelArgs& args) {
    const absl::Status status = run(args);
    if (!status.ok() && error_.ok()) {
      error_ = InContext(node.origin().source, status);
      // The others are updating their weights, and this rank cannot follow.
      if (agreed_) communicator_.Abort(error_.message());
    }
    return absl::OkStatus();
  };
}

absl::Status Ranks::BeginRun() {
  error_ = absl::OkStatus();
  agreed_ = false;
  return communicator_.Agree(exchanges_);
}

}  // namespace benday::host
