#include "core/session/checkpoint.h"

#include <sys/mman.h>

#include <algorithm>
#include <cerrno>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "core/base/file.h"
#include "nlohmann/json.hpp"

namespace benday {
namespace {

using Json = nlohmann::json;

constexpr char kMetadataKey[] = "__metadata__";
constexpr int64_t kLengthBytes = 8;             // In front of the header.
constexpr int64_t kMaxHeaderBytes = 100000000;  // The format's own limit.

struct Stored {
  std::string name;
  TensorType type;
  int64_t begin;
  int64_t end;
};

// The library would turn any number into an integer, whether it fits or not.
absl::StatusOr<Ints> ParseCounts(const std::string& name, const Json& entry,
                                 const char* field) {
  Ints counts;
  for (const Json& item : entry.at(field).get_ref<const Json::array_t&>()) {
    if (!item.is_number_unsigned() ||
        !std::in_range<int64_t>(item.get<uint64_t>())) {
      return Invalid("the ", field, " of '", name,
                     "' must be whole numbers from 0 to 2^63 - 1");
    }
    counts.push_back(item.get<int64_t>());
  }
  return counts;
}

// Throws Json::exception if a field is missing or of the wrong type.
absl::StatusOr<Stored> ParseEntry(const std::string& name, const Json& entry) {
  const auto dtype_name = entry.at("dtype").get<std::string>();
  const std::optional<DType> dtype =
      DTypeFromName(absl::AsciiStrToLower(dtype_name));
  if (!dtype || dtype == DType::kString) {
    return Unsupported("'", name, "' has the unsupported type ", dtype_name);
  }
  ABSL_ASSIGN_OR_RETURN(const Shape shape, ParseCounts(name, entry, "shape"));
  ABSL_ASSIGN_OR_RETURN(const Ints offsets,
                        ParseCounts(name, entry, "data_offsets"));
  if (offsets.size() != 2) {
    return Invalid("'", name, "' must have two data_offsets");
  }
  Stored stored = {name, {*dtype, shape}, offsets[0], offsets[1]};
  ABSL_RETURN_IF_ERROR(stored.type.Validate());
  if (stored.end - stored.begin != stored.type.bytes()) {
    return Invalid("the size of '", name, "' contradicts its shape");
  }
  return stored;
}

absl::StatusOr<Checkpoint> Read(const InputFile& file) {
  int64_t header_bytes = -1;
  if (file.size() >= kLengthBytes) {
    ABSL_RETURN_IF_ERROR(file.Read(0, kLengthBytes, &header_bytes));
  }
  if (header_bytes < 0 ||
      header_bytes > std::min(kMaxHeaderBytes, file.size() - kLengthBytes)) {
    return Invalid("it is truncated or not a safetensors file");
  }
  std::string text(header_bytes, '\0');
  ABSL_RETURN_IF_ERROR(file.Read(kLengthBytes, header_bytes, text.data()));

  Checkpoint checkpoint;
  std::vector<Stored> tensors;
  try {
    const Json header = Json::parse(text);
    for (const auto& [name, entry] : header.get_ref<const Json::object_t&>()) {
      if (name != kMetadataKey) {
        ABSL_ASSIGN_OR_RETURN(tensors.emplace_back(), ParseEntry(name, entry));
        continue;
      }
      if (entry.is_null()) continue;
      for (const auto& [key, value] : entry.get_ref<const Json::object_t&>()) {
        checkpoint.metadata[key] = value.get<std::string>();
      }
    }
  } catch (const Json::exception& error) {
    return Invalid("its header is damaged: ", error.what());
  }

  // The tensors must fill the rest of the file, which bounds what they take.
  std::ranges::sort(tensors, {}, [](const Stored& stored) {
    return std::pair(stored.begin, stored.end);
  });
  int64_t end = 0;
  for (const Stored& stored : tensors) {
    if (stored.begin != end) {
      return Invalid("'", stored.name, "' is not where the last tensor ends");
    }
    end = stored.end;
  }
  const int64_t start = kLengthBytes + header_bytes;
  if (end != file.size() - start) {
    return Invalid("it is truncated or damaged: it has ", file.size() - start,
                   " bytes of data, not ", end);
  }
  const int64_t size = file.size();
  void* mapped =
      mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file.descriptor(), 0);
  if (mapped == MAP_FAILED)
    return absl::ErrnoToStatus(errno, "it cannot be mapped");
  const std::shared_ptr<void> owner(mapped,
                                    [size](void* at) { munmap(at, size); });
  checkpoint.release_pages = [=] { madvise(owner.get(), size, MADV_DONTNEED); };
  for (const Stored& stored : tensors) {
    // Through bytes, since any but 0 and 1 would not be valid as bool.
    TensorType type = stored.type;
    if (type.dtype == DType::kBool) type.dtype = DType::kU8;
    const int64_t offset = start + stored.begin;
    Tensor tensor =
        Tensor::Borrow(type, static_cast<char*>(mapped) + offset, owner);
    if (offset % ByteWidth(type.dtype) != 0) {
      ABSL_ASSIGN_OR_RETURN(tensor, tensor.Clone());
    }
    ABSL_ASSIGN_OR_RETURN(checkpoint.tensors[stored.name],
                          tensor.Cast(stored.type.dtype));
  }
  return checkpoint;
}

}  // namespace

absl::Status WriteCheckpoint(const Checkpoint& checkpoint,
                             const std::string& path) {
  // Wider types first, which aligns each tensor for readers that map the file.
  std::vector<std::pair<std::string, Tensor>> tensors(
      checkpoint.tensors.begin(), checkpoint.tensors.end());
  std::ranges::stable_sort(tensors, {}, [](const auto& entry) {
    return -ByteWidth(entry.second.dtype());
  });
  Json header = {{kMetadataKey, checkpoint.metadata}};
  int64_t offset = 0;
  for (const auto& [name, tensor] : tensors) {
    if (!tensor.has_data() || name == kMetadataKey) {
      return Invalid("'", name, "' cannot be stored in a checkpoint");
    }
    header[name] = {{"dtype", absl::AsciiStrToUpper(DTypeName(tensor.dtype()))},
                    {"shape", tensor.shape()},
                    {"data_offsets", {offset, offset + tensor.bytes()}}};
    offset += tensor.bytes();
  }
  std::string text;
  try {
    text = header.dump();
  } catch (const Json::exception& error) {
    return Invalid("a name in the checkpoint is not UTF-8: ", error.what());
  }
  text.append(-text.size() % kLengthBytes, ' ');
  const int64_t header_bytes = std::ssize(text);

  ABSL_ASSIGN_OR_RETURN(OutputFile file, OutputFile::Create(path));
  const auto append = [&](const void* data, int64_t bytes) {
    return file.Append(std::string_view(static_cast<const char*>(data), bytes));
  };
  ABSL_RETURN_IF_ERROR(append(&header_bytes, kLengthBytes));
  ABSL_RETURN_IF_ERROR(file.Append(text));
  for (const auto& [name, tensor] : tensors) {
    ABSL_RETURN_IF_ERROR(append(tensor.data(), tensor.bytes()));
  }
  return file.Commit();
}

absl::StatusOr<Checkpoint> ReadCheckpoint(const std::string& path) {
  ABSL_ASSIGN_OR_RETURN(const InputFile file, InputFile::Open(path));
  absl::StatusOr<Checkpoint> checkpoint = Read(file);
  ABSL_RETURN_IF_ERROR(
      InContext(absl::StrCat("cannot read '", path, "'"), checkpoint.status()));
  return checkpoint;
}

}  // namespace benday
