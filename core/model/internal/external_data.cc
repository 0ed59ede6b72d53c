#include "core/model/internal/external_data.h"

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <string>
#include <system_error>

#include "absl/strings/escaping.h"
#include "core/base/file.h"
#include "core/base/machine_memory.h"
#include "core/model/internal/hub_cache.h"

namespace benday {
namespace {

namespace fs = std::filesystem;

// How often the tensors may cover a file, where they overlap.
constexpr int64_t kMaxOverlap = 4;

bool IsWithin(const fs::path& path, const fs::path& folder) {
  return !folder.empty() &&
         std::ranges::mismatch(folder, path).in1 == folder.end();
}

fs::path FolderOf(const std::string& model_path) {
  std::error_code error;
  return fs::canonical(fs::absolute(model_path, error).parent_path(), error);
}

absl::Status Outside(const std::string& location) {
  return Invalid("its external data '", location,
                 "' is outside the model's folder");
}

}  // namespace

absl::StatusOr<Tensor> ExternalData::Read(const std::string& location,
                                          int64_t offset,
                                          const TensorType& type) {
  const int64_t length = type.bytes();
  ABSL_ASSIGN_OR_RETURN(const std::string path, IsAtPlace(location)
                                                    ? LocatePlace(location)
                                                    : Locate(location));
  Tensor& tensor = known_[{path, offset, length, type.dtype}];
  if (tensor.has_data()) return tensor.Reshaped(type.shape);

  ABSL_ASSIGN_OR_RETURN(const InputFile file, InputFile::Open(path));
  if (offset > file.size() - length) {
    return Invalid("its external data '", location, "' is truncated: that has ",
                   file.size(), " bytes, but ", length,
                   " are needed from byte ", offset);
  }
  bytes_read_[path] += length;
  if (bytes_read_[path] / kMaxOverlap > file.size()) {
    return Invalid("the tensors in '", location, "' overlap, and come to over ",
                   kMaxOverlap, " times its size");
  }
  ABSL_RETURN_IF_ERROR(CheckRoomFor(length));
  ABSL_ASSIGN_OR_RETURN(tensor, Tensor::Zeros(type));
  ABSL_RETURN_IF_ERROR(file.Read(offset, length, tensor.mutable_data()));
  return tensor;
}

bool ExternalData::IsAtPlace(const std::string& location) const {
  if (!options_.follows_popart || location.empty() ||
      location.find('\0') != std::string::npos) {
    return false;
  }
  if (!model_path_ || fs::path(location).is_absolute()) return true;
  std::error_code error;
  return fs::exists(location, error) &&
         (prefers_working_directory_ ||
          !fs::exists(FolderOf(*model_path_) / location, error));
}

absl::StatusOr<std::string> ExternalData::LocatePlace(
    const std::string& location) {
  std::error_code error;
  const fs::path real = fs::canonical(location, error);
  if (error) {
    return Invalid("cannot open its external data '", location,
                   "': ", error.message());
  }
  const auto is_it = [&](const std::string& known) {
    return fs::equivalent(known, real, error);
  };
  if (!IsWithin(real, fs::current_path(error)) &&
      !(model_path_ && IsWithin(real, FolderOf(*model_path_))) &&
      std::ranges::none_of(options_.known_files, is_it)) {
    far_files_.insert(real.string());
  }
  return real.string();
}

absl::Status ExternalData::CheckFilesAreOwn() const {
  for (const std::string& path : far_files_) {
    int64_t covered = 0;
    for (const auto& [key, unused] : known_) {  // By path, and then by offset.
      const auto& [file, offset, length, dtype] = key;
      if (file == path && offset == covered) covered += length;
    }
    if (std::error_code error; covered != fs::file_size(path, error)) {
      return Invalid("its external data '", path, "' holds more than its ",
                     "tensors, and is neither in the model's folder nor in ",
                     "the working directory; move it there if it is its own");
    }
  }
  return absl::OkStatus();
}

absl::Status ExternalData::CheckRoomFor(int64_t bytes) {
  if (room_ < 0) room_ = MachineMemoryBytes();
  if (bytes > room_) {
    return absl::ResourceExhaustedError(absl::StrCat(
        "with its ", BytesToString(bytes), ", the weights exceed the ",
        BytesToString(MachineMemoryBytes()),
        " of memory that the machine has for this process"));
  }
  room_ -= bytes;
  return absl::OkStatus();
}

absl::StatusOr<std::string> ExternalData::NormalName(
    const std::string& location) const {
  if (location.empty() || location.find('\0') != std::string::npos) {
    return Invalid("its external data has the location '",
                   absl::CEscape(location), "', which is no file name");
  }
  if (!model_path_) {
    return Invalid("its data is in the file '", location,
                   "', so the model must be given by its path");
  }
  const fs::path folder = FolderOf(*model_path_);
  const fs::path named = (folder / location).lexically_normal();
  if (fs::path(location).is_absolute() || !IsWithin(named, folder)) {
    return Outside(location);
  }
  return named.lexically_relative(folder).string();
}

absl::StatusOr<std::string> ExternalData::Locate(
    const std::string& location) const {
  ABSL_ASSIGN_OR_RETURN(const std::string name, NormalName(location));
  const std::string model = model_path_.value_or("");
  const fs::path folder = FolderOf(model);
  std::error_code error;
  const fs::path real = fs::weakly_canonical(folder / name, error);
  if (error) {
    return Invalid("cannot open its external data '", location,
                   "': ", error.message());
  }
  // Hub caches link a model and its data into one folder of blobs.
  const fs::path linked_folder = OwnPlace(model).parent_path();
  const fs::path place = OwnPlace(folder / name);
  if (IsSharedBlob(place) ||
      !(IsWithin(place, folder) || IsWithin(place, linked_folder))) {
    return Outside(location);
  }
  return real.string();
}

}  // namespace benday
