// Writes the files in which PopART keeps initializers.

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "core/base/file.h"
#include "core/model/onnx_file.h"

namespace benday {
namespace {

absl::Status CopyBytes(const InputFile& from, int64_t start, int64_t end,
                       OutputFile& to) {
  constexpr int64_t kChunk = 1 << 20;
  std::string chunk;
  for (int64_t at = start; at < end; at += kChunk) {
    chunk.resize(std::min(kChunk, end - at));
    ABSL_RETURN_IF_ERROR(from.Read(at, std::ssize(chunk), chunk.data()));
    ABSL_RETURN_IF_ERROR(to.Append(chunk));
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status WriteExternalData(const std::string& location,
                               std::vector<const Initializer*> initializers,
                               bool keeps_rest) {
  const auto offset_of = [](const Initializer* stored) {
    return stored->external.value_or(ExternalPlace()).offset;
  };
  std::ranges::stable_sort(initializers, {}, offset_of);
  std::optional<InputFile> old;
  if (keeps_rest) {
    ABSL_ASSIGN_OR_RETURN(InputFile opened, InputFile::Open(location));
    old.emplace(std::move(opened));
  }
  ABSL_ASSIGN_OR_RETURN(OutputFile file, OutputFile::Create(location));
  int64_t written = 0;
  for (const Initializer* stored : initializers) {
    ABSL_ASSIGN_OR_RETURN(const Tensor packed, stored->tensor.Packed());
    if (packed.size() == 0) continue;
    const int64_t offset = offset_of(stored);
    if (offset < written || (offset > written && !old) ||
        packed.dtype() == DType::kString) {
      return Invalid("'", stored->name, "' has no bytes of its own in '",
                     location, "'");
    }
    if (old) ABSL_RETURN_IF_ERROR(CopyBytes(*old, written, offset, file));
    ABSL_RETURN_IF_ERROR(file.Append({static_cast<const char*>(packed.data()),
                                      static_cast<size_t>(packed.bytes())}));
    written = offset + packed.bytes();
  }
  if (old) ABSL_RETURN_IF_ERROR(CopyBytes(*old, written, old->size(), file));
  return file.Commit();
}

}  // namespace benday
