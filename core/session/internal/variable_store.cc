#include "core/session/internal/variable_store.h"

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "core/base/rounding.h"
#include "core/base/scratch_file.h"
#include "core/plugin/optimizer.h"

namespace benday {
namespace {

// Leaves pages of zeros unwritten, so that they cost no memory. A model that is
// only estimated can then have all its weights.
void CopySparsely(const void* source, void* zeros, int64_t size) {
  constexpr int64_t kPage = 4096;
  static constexpr char kZeros[kPage] = {};
  const auto* from = static_cast<const char*>(source);
  for (int64_t at = 0; at < size; at += kPage) {
    const int64_t bytes = std::min(kPage, size - at);
    if (std::memcmp(from + at, kZeros, bytes) == 0) continue;
    std::memcpy(static_cast<char*>(zeros) + at, from + at, bytes);
  }
}

absl::StatusOr<Tensor> CloneSparsely(const Tensor& tensor) {
  ABSL_ASSIGN_OR_RETURN(Tensor copy, Tensor::Zeros(tensor.type()));
  CopySparsely(tensor.data(), copy.mutable_data(), tensor.bytes());
  return copy;
}

}  // namespace

int64_t VariableLayout::PieceSize(const Tensor& variable) const {
  return CeilDiv(variable.size(), shards);
}

int64_t VariableLayout::Bytes(const Tensor& variable) const {
  return PieceSize(variable) * ByteWidth(variable.dtype()) * shards * copies;
}

std::map<std::string, VariableLayout> LayoutsOf(const Program& program) {
  std::map<std::string, VariableLayout> layouts;
  for (Value parameter : program.graph->parameters()) {
    if (parameter.kind() != ValueKind::kVariable) continue;
    const bool sharded = program.sharded.contains(parameter.name());
    layouts[parameter.name()] = {
        .shards = sharded ? program.local_replicas() : 1,
        .streamed = parameter.type().space == MemorySpace::kStreaming};
  }
  for (const Result& result : program.graph->results()) {
    if (!result.tied_to) continue;
    VariableLayout& layout = layouts[result.tied_to.name()];
    layout.written = true;
    layout.copies = program.local_replicas() / layout.shards;
  }
  return layouts;
}

absl::Status VariableStore::AddWeight(std::string name, Tensor value) {
  if (tensors_.contains(name)) {
    return Invalid("there already is a variable named '", name, "'");
  }
  if (!value.has_data()) return Invalid("'", name, "' has no values");
  if (!value.is_exclusive()) {
    ABSL_ASSIGN_OR_RETURN(value, CloneSparsely(value));
  }
  weights_.insert(name);
  tensors_.emplace(std::move(name), std::move(value));
  return absl::OkStatus();
}

std::pair<int64_t, int64_t> VariableStore::OffsetAndBytes(
    const TensorType& whole) const {
  const int64_t padded =
      CeilDiv(whole.size(), ranks_->size()) * ByteWidth(whole.dtype);
  const int64_t offset = std::min(padded * ranks_->rank(), whole.bytes());
  return {offset, std::min(padded, whole.bytes() - offset)};
}

absl::Status VariableStore::KeepOwnPieces(TensorMap& state,
                                          const Storage& storage) {
  for (auto& [name, whole] : state) {
    if (tensors_.contains(name) || WeightOfState(name).empty() ||
        whole.size() < std::max<int64_t>(storage.min_sharded, 2)) {
      continue;
    }
    const int64_t size = CeilDiv(whole.size(), ranks_->size());
    ABSL_ASSIGN_OR_RETURN(Tensor piece, Tensor::Zeros({whole.dtype(), {size}}));
    const auto [offset, bytes] = OffsetAndBytes(whole.type());
    CopySparsely(static_cast<const char*>(whole.data()) + offset,
                 piece.mutable_data(), bytes);
    wholes_[name] = whole.type();
    whole = std::move(piece);
  }
  return absl::OkStatus();
}

const TensorType& VariableStore::WholeType(std::string_view name) const {
  const auto whole = wholes_.find(name);
  return whole != wholes_.end() ? whole->second
                                : tensors_.find(name)->second.type();
}

absl::StatusOr<Tensor> VariableStore::ReadWhole(std::string_view name) const {
  ABSL_ASSIGN_OR_RETURN(Tensor piece, Read(name));
  if (!wholes_.contains(name)) return piece;
  absl::StatusOr<Tensor> whole = Tensor::Zeros(WholeType(name));
  ABSL_RETURN_IF_ERROR(
      ranks_->Agree(absl::StrCat("gathering '", name, "'"), whole.status()));
  const auto [offset, bytes] = OffsetAndBytes(whole->type());
  std::memcpy(static_cast<char*>(whole->mutable_data()) + offset, piece.data(),
              bytes);
  ABSL_RETURN_IF_ERROR(ranks_->Run({Exchange::Kind::kAllGather,
                                    whole->dtype(),
                                    {{whole->mutable_data(), whole->size()}}}));
  return whole;
}

absl::StatusOr<Tensor> VariableStore::Read(std::string_view name) const {
  const auto found = tensors_.find(name);
  if (found != tensors_.end()) return found->second;
  return absl::NotFoundError(
      absl::StrCat("there is no variable named '", name, "'"));
}

absl::Status VariableStore::Write(std::string_view name, const Tensor& value) {
  ABSL_ASSIGN_OR_RETURN(Tensor variable, Read(name));
  const TensorType& type = WholeType(name);
  if (value.type() != type || !value.has_data()) {
    return Invalid(
        "'", name, "' is ", type.ToString(), ", and cannot take ",
        value.has_data() ? value.type().ToString() : "a placeholder");
  }
  if (const auto room = rooms_.find(name);
      room != rooms_.end() && std::exchange(room->second.copies, 1) > 1) {
    ++generation_;
  }
  const auto [offset, bytes] = wholes_.contains(name)
                                   ? OffsetAndBytes(type)
                                   : std::pair(int64_t{0}, type.bytes());
  return CopyStreaming(static_cast<const char*>(value.data()) + offset,
                       variable.mutable_data(), bytes);
}

absl::Status VariableStore::Stream(const std::set<std::string>& names) {
  std::map<std::string, int64_t> sizes;
  for (const std::string& name : names) {
    if (!rooms_[name].in_file) sizes[name] = tensors_.at(name).bytes();
  }
  ABSL_RETURN_IF_ERROR(Move(sizes, /*to_file=*/true));
  streamed_ = names;
  return absl::OkStatus();
}

bool VariableStore::HasFile() const {
  return std::ranges::any_of(
      rooms_, [](const auto& entry) { return entry.second.in_file; });
}

void VariableStore::ReleaseStreamed() const {
  for (const auto& [name, room] : rooms_) {
    if (room.in_file) ReleaseStreaming(room.bytes.data(), room.bytes.bytes());
  }
}

absl::Status VariableStore::Arrange(
    const std::map<std::string, VariableLayout>& layouts) {
  std::map<std::string, int64_t> to_memory;
  std::map<std::string, int64_t> to_file;
  for (const auto& [name, layout] : layouts) {
    const Tensor& variable = tensors_.at(name);
    const auto room = rooms_.find(name);
    const bool moved = room != rooms_.end() && room->second.bytes.has_data();
    const bool in_file = moved && room->second.in_file;
    const int64_t held = (moved ? room->second.bytes : variable).bytes();
    const int64_t needed = layout.Bytes(variable);
    if (needed > held || (layout.streamed && !in_file && needed > 0)) {
      (layout.streamed || in_file ? to_file : to_memory)[name] =
          std::max(needed, held);
    }
  }
  ABSL_RETURN_IF_ERROR(Move(to_memory, /*to_file=*/false));
  ABSL_RETURN_IF_ERROR(Move(to_file, /*to_file=*/true));

  for (auto& [name, room] : rooms_) {
    const auto layout = layouts.find(name);
    if (layout == layouts.end() || !layout->second.written ||
        layout->second.copies == room.copies) {
      continue;
    }
    const Tensor& first = tensors_.at(name);
    for (int copy = room.copies; copy < layout->second.copies; ++copy) {
      std::memcpy(Address(name, layout->second, copy), first.data(),
                  first.bytes());
    }
    room.copies = layout->second.copies;
    ++generation_;
  }
  return absl::OkStatus();
}

void* VariableStore::Address(const std::string& name,
                             const VariableLayout& layout, int replica) {
  Tensor& variable = tensors_.at(name);
  const int places = layout.copies * layout.shards;
  return static_cast<char*>(variable.mutable_data()) +
         layout.Bytes(variable) / places * (replica % places);
}

absl::Status VariableStore::Move(const std::map<std::string, int64_t>& sizes,
                                 bool to_file) {
  if (sizes.empty()) return absl::OkStatus();
  std::vector<Tensor> buffers;
  for (const auto& [name, bytes] : sizes) {
    const Tensor& variable = tensors_.at(name);
    if (to_file && bytes == variable.bytes()) {
      buffers.push_back(variable);
      continue;
    }
    ABSL_ASSIGN_OR_RETURN(buffers.emplace_back(),
                          Tensor::Zeros({DType::kU8, {bytes}}));
    std::memcpy(buffers.back().mutable_data(), variable.data(),
                variable.bytes());
  }
  if (to_file) {
    std::vector<Tensor*> moving;
    moving.reserve(buffers.size());
    for (Tensor& buffer : buffers) moving.push_back(&buffer);
    ABSL_RETURN_IF_ERROR(MoveToScratchFile(moving));
  }
  for (auto buffer = buffers.begin(); const auto& [name, bytes] : sizes) {
    Tensor& variable = tensors_.at(name);
    variable = Tensor::Borrow(variable.type(), buffer->data(),
                              std::make_shared<Tensor>(*buffer));
    rooms_[name] = {.bytes = *buffer++, .in_file = to_file};
  }
  ++generation_;
  return absl::OkStatus();
}

}  // namespace benday
