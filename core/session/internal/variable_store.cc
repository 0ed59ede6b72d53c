#include "core/session/internal/variable_store.h"

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "core/base/interruption.h"
#include "core/base/rounding.h"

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

absl::Status NoSuchVariable(std::string_view name) {
  return absl::NotFoundError(
      absl::StrCat("there is no variable named '", name, "'"));
}

}  // namespace

int64_t VariableLayout::PieceSize(const TensorType& variable) const {
  return CeilDiv(variable.size(), pieces);
}

int64_t VariableLayout::Bytes(const TensorType& variable) const {
  return PieceSize(variable) * ByteWidth(variable.dtype) * pieces * copies;
}

VariableLayouts LayoutsOf(const Program& program) {
  VariableLayouts layouts;
  for (Value parameter : program.graph->parameters()) {
    const VariableInfo* info = parameter.variable();
    if (info == nullptr) continue;
    layouts[parameter.name()] = {
        .pieces =
            info->pieces > 1 && !program.distributed ? program.replicas : 1,
        .streamed = parameter.type().space == MemorySpace::kStreaming,
        .lockstep_replicas =
            program.processes > 1 ? program.local_replicas() : 0};
  }
  for (const Result& result : program.graph->results()) {
    if (!result.tied_to) continue;
    VariableLayout& layout = layouts[result.tied_to.name()];
    layout.written = true;
    layout.copies = layout.pieces > 1 ? 1 : program.local_replicas();
  }
  return layouts;
}

std::pair<int64_t, int64_t> VariableStore::OffsetAndBytes(
    const VariableSpec& whole) const {
  const TensorType& type = whole.type;
  if (whole.info.pieces == 1) return {0, type.bytes()};
  const int64_t padded =
      CeilDiv(type.size(), whole.info.pieces) * ByteWidth(type.dtype);
  const int64_t offset = std::min(padded * ranks_->rank(), type.bytes());
  return {offset, std::min(padded, type.bytes() - offset)};
}

absl::Status VariableStore::Add(const std::string& name, Tensor value,
                                VariableInfo info) {
  if (specs_.contains(name)) {
    return Invalid("there already is a variable named '", name, "'");
  }
  if (!value.has_data()) return Invalid("'", name, "' has no values");
  VariableSpec spec = {value.type(), std::move(info)};
  if (spec.info.kind == VariableKind::kFrozen) {
    // Packing what another keeps too would double it.
    if (value.is_exclusive()) spec.info.form.reset();
    spec.read = [this, name] { return Read(name); };
  } else if (spec.info.pieces > 1 || !value.is_exclusive()) {
    TensorType held = spec.type;
    if (spec.info.pieces > 1)
      held.shape = {CeilDiv(held.size(), spec.info.pieces)};
    ABSL_ASSIGN_OR_RETURN(Tensor own, Tensor::Zeros(std::move(held)));
    const auto [offset, bytes] = OffsetAndBytes(spec);
    CopySparsely(static_cast<const char*>(value.data()) + offset,
                 own.mutable_data(), bytes);
    value = std::move(own);
  }
  ABSL_ASSIGN_OR_RETURN(Buffer buffer, memory_.Upload(value));
  entries_.emplace(name, Entry{value.type(), std::move(buffer)});
  specs_.emplace(name, std::move(spec));
  return absl::OkStatus();
}

absl::StatusOr<Tensor> VariableStore::Read(std::string_view name) {
  const auto found = specs_.find(name);
  if (found == specs_.end()) return NoSuchVariable(name);
  const auto& [key, spec] = *found;
  const Entry& entry = entries_.at(key);
  // A run that has been interrupted goes on with the memory that it has.
  if (!IsInInterruption()) ABSL_RETURN_IF_ERROR(SetPacked(key, false));
  Buffer buffer = entry.buffer;
  if (entry.is_packed) {
    ABSL_ASSIGN_OR_RETURN(buffer, Snapshot(key));
    ABSL_RETURN_IF_ERROR(
        memory_.Unpack(buffer, entry.type, spec.info.form.value_or("")));
  }
  ABSL_ASSIGN_OR_RETURN(Tensor held, memory_.Download(buffer, entry.type));
  if (spec.info.pieces == 1) return held;

  absl::StatusOr<Tensor> whole = Tensor::Zeros(spec.type);
  ABSL_RETURN_IF_ERROR(
      ranks_->Agree(absl::StrCat("gathering '", name, "'"), whole.status()));
  const auto [offset, bytes] = OffsetAndBytes(spec);
  std::memcpy(static_cast<char*>(whole->mutable_data()) + offset, held.data(),
              bytes);
  ABSL_RETURN_IF_ERROR(ranks_->Run({Exchange::Kind::kAllGather,
                                    whole->dtype(),
                                    {{whole->mutable_data(), whole->size()}}}));
  return whole;
}

void VariableStore::NoteWritten(Entry& entry) {
  entry.differs = false;
  if (std::exchange(entry.copies, 1) > 1) ++generation_;
}

absl::Status VariableStore::Write(std::string_view name, const Tensor& value) {
  const auto found = specs_.find(name);
  if (found == specs_.end()) return NoSuchVariable(name);
  const auto& [key, spec] = *found;
  if (spec.info.kind == VariableKind::kFrozen) {
    return Invalid("'", name, "' is frozen, and cannot be written");
  }
  if (value.type() != spec.type || !value.has_data()) {
    return Invalid(
        "'", name, "' is ", spec.type.ToString(), ", and cannot take ",
        value.has_data() ? value.type().ToString() : "a placeholder");
  }
  Entry& entry = entries_.at(key);
  NoteWritten(entry);
  const auto [offset, bytes] = OffsetAndBytes(spec);
  return memory_.Write(static_cast<const char*>(value.data()) + offset,
                       entry.buffer.Part(0, bytes));
}

absl::StatusOr<Tensor> VariableStore::ReadCopies(std::string_view name) {
  ABSL_ASSIGN_OR_RETURN(const Tensor first, Read(name));
  const Entry& entry = entries_.at(std::string(name));
  TensorType type = first.type();
  type.shape.insert(type.shape.begin(), entry.differs ? entry.copies : 1);
  if (!entry.differs) return first.Reshaped(type.shape);
  return memory_.Download(entry.Kept(), type);
}

absl::Status VariableStore::WriteCopies(std::string_view name,
                                        const Tensor& copies) {
  const auto found = specs_.find(name);
  if (found == specs_.end()) return NoSuchVariable(name);
  const auto& [key, spec] = *found;
  TensorType type = spec.type;
  type.shape.insert(type.shape.begin(),
                    copies.shape().empty() ? 1 : copies.shape()[0]);
  if (spec.info.kind == VariableKind::kFrozen || spec.info.pieces > 1 ||
      copies.type() != type || type.shape[0] < 1 || !copies.has_data()) {
    return Invalid("'", name, "' cannot take ", copies.type().ToString(),
                   " as the copies of its replicas");
  }
  Entry& entry = entries_.at(key);
  if (copies.bytes() > entry.buffer.bytes) {
    ABSL_RETURN_IF_ERROR(Move({{key, copies.bytes()}}, entry.is_streaming));
  }
  entry.copies = static_cast<int>(type.shape[0]);
  entry.differs = true;
  ++generation_;
  return memory_.Write(copies.data(), entry.Kept());
}

absl::Status VariableStore::GatherWritten(const VariableLayouts& layouts) {
  ABSL_RETURN_IF_ERROR(ranks_->Agree("the end of a run"));
  for (const auto& [name, layout] : layouts) {
    const Entry& entry = entries_.at(name);
    if (!layout.written || (layout.pieces == 1 && !entry.differs)) continue;
    const int64_t bytes =
        entry.differs ? entry.Kept().bytes : layout.Bytes(entry.type);
    ABSL_RETURN_IF_ERROR(ranks_->Run({Exchange::Kind::kAllGather,
                                      DType::kU8,
                                      {{entry.buffer.start.get(), bytes}}}));
  }
  return absl::OkStatus();
}

absl::StatusOr<Buffer> VariableStore::Snapshot(const std::string& name) {
  const Entry& entry = entries_.at(name);
  ABSL_ASSIGN_OR_RETURN(Buffer copy, memory_.Allocate(entry.Kept().bytes));
  ABSL_RETURN_IF_ERROR(memory_.Copy(entry.Kept(), copy));
  return copy;
}

absl::Status VariableStore::Revert(const std::string& name,
                                   const Buffer& snapshot) {
  Entry& entry = entries_.at(name);
  if (!entry.differs) NoteWritten(entry);
  return memory_.Copy(snapshot, entry.Kept());
}

absl::Status VariableStore::SetPacked(const std::string& name, bool packed) {
  Entry& entry = entries_.at(name);
  if (entry.is_packed == packed) return absl::OkStatus();
  const std::string form = specs_.at(name).info.form.value_or("");
  if (form.empty()) return absl::OkStatus();
  // Whoever has read it keeps the elements as they were.
  if (entry.buffer.start.use_count() > 1) {
    ABSL_ASSIGN_OR_RETURN(entry.buffer, Snapshot(name));
    ++generation_;
  }
  ABSL_RETURN_IF_ERROR(packed ? memory_.Pack(entry.buffer, entry.type, form)
                              : memory_.Unpack(entry.buffer, entry.type, form));
  entry.is_packed = packed;
  ++generation_;
  return absl::OkStatus();
}

absl::Status VariableStore::Stream(const std::set<std::string>& names) {
  std::map<std::string, int64_t> sizes;
  for (const std::string& name : names) {
    ABSL_RETURN_IF_ERROR(SetPacked(name, false));
    const Entry& entry = entries_.at(name);
    if (!entry.is_streaming) sizes[name] = entry.Kept().bytes;
  }
  ABSL_RETURN_IF_ERROR(Move(sizes, /*to_streaming=*/true));
  for (const std::string& name : names) specs_.at(name).info.form = "";
  streamed_ = names;
  return absl::OkStatus();
}

void VariableStore::ReleaseStreamed() const {
  if (!has_streaming_) return;
  for (const auto& [name, entry] : entries_) {
    if (entry.is_streaming) memory_.Release(entry.buffer);
  }
}

void VariableStore::SettleForms(const Graph& graph) {
  for (Value parameter : graph.parameters()) {
    if (!parameter.is(VariableKind::kFrozen) || parameter.uses().empty())
      continue;
    specs_.at(parameter.name()).info.form =
        parameter.variable()->form.value_or("");
  }
}

absl::Status VariableStore::Arrange(const VariableLayouts& layouts) {
  std::map<std::string, int64_t> to_device;
  std::map<std::string, int64_t> to_streaming;
  for (const auto& [name, layout] : layouts) {
    ABSL_RETURN_IF_ERROR(SetPacked(name, true));
    const Entry& entry = entries_.at(name);
    const int64_t needed = layout.Bytes(entry.type);
    if (needed > entry.buffer.bytes ||
        (layout.streamed && !entry.is_streaming && needed > 0)) {
      (layout.streamed || entry.is_streaming ? to_streaming : to_device)[name] =
          std::max(needed, entry.buffer.bytes);
    }
  }
  ABSL_RETURN_IF_ERROR(Move(to_device, /*to_streaming=*/false));
  ABSL_RETURN_IF_ERROR(Move(to_streaming, /*to_streaming=*/true));

  for (const auto& [name, layout] : layouts) {
    Entry& entry = entries_.at(name);
    if (entry.differs && (layout.pieces > 1 || layout.copies > entry.copies)) {
      return Invalid("'", name, "' has ", entry.copies,
                     " copies, which do not suit this task's replicas");
    }
    if (!layout.written || entry.differs || layout.copies == entry.copies)
      continue;
    const int64_t bytes = entry.type.bytes();
    for (int copy = entry.copies; copy < layout.copies; ++copy) {
      ABSL_RETURN_IF_ERROR(
          memory_.Copy(entry.First(), entry.buffer.Part(copy * bytes, bytes)));
    }
    entry.copies = layout.copies;
    ++generation_;
  }
  return absl::OkStatus();
}

void* VariableStore::Address(const std::string& name,
                             const VariableLayout& layout, int replica) const {
  const Entry& entry = entries_.at(name);
  if (layout.lockstep_replicas > 0) {
    replica += ranks_->rank() * layout.lockstep_replicas;
  }
  const int places =
      entry.differs ? entry.copies : layout.copies * layout.pieces;
  const int64_t bytes =
      layout.PieceSize(entry.type) * ByteWidth(entry.type.dtype);
  return static_cast<char*>(entry.buffer.start.get()) +
         (bytes * (replica % places));
}

absl::Status VariableStore::Move(const std::map<std::string, int64_t>& sizes,
                                 bool to_streaming) {
  if (sizes.empty()) return absl::OkStatus();
  std::vector<Buffer> buffers;
  for (const auto& [name, bytes] : sizes) {
    const Buffer first = entries_.at(name).Kept();
    if (to_streaming && bytes == first.bytes) {
      buffers.push_back(first);
      continue;
    }
    ABSL_ASSIGN_OR_RETURN(buffers.emplace_back(), memory_.Allocate(bytes));
    ABSL_RETURN_IF_ERROR(
        memory_.Copy(first, buffers.back().Part(0, first.bytes)));
  }
  if (to_streaming) {
    std::vector<Buffer*> moving;
    moving.reserve(buffers.size());
    for (Buffer& buffer : buffers) moving.push_back(&buffer);
    ABSL_RETURN_IF_ERROR(memory_.MoveToStreaming(moving));
    has_streaming_ = true;
  }
  for (auto buffer = buffers.begin(); const auto& [name, bytes] : sizes) {
    Entry& entry = entries_.at(name);
    entry.buffer = *buffer++;
    if (!entry.differs) entry.copies = 1;
    entry.is_streaming = to_streaming;
  }
  ++generation_;
  return absl::OkStatus();
}

}  // namespace benday
