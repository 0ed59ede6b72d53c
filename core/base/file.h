// Reading and writing files, with errors that name the path.

#ifndef BENDAY_CORE_BASE_FILE_H_
#define BENDAY_CORE_BASE_FILE_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

#include "core/base/status.h"

namespace benday {

// A regular file, open for reading.
class InputFile {
 public:
  static absl::StatusOr<InputFile> Open(const std::string& path);

  InputFile(InputFile&& other) noexcept;
  InputFile& operator=(InputFile&&) = delete;
  ~InputFile();

  int descriptor() const { return descriptor_; }
  int64_t size() const { return size_; }

  // Fails unless the file has all of the bytes.
  absl::Status Read(int64_t offset, int64_t bytes, void* destination) const;

 private:
  InputFile(std::string path, int descriptor)
      : path_(std::move(path)), descriptor_(descriptor) {}

  std::string path_;
  int descriptor_;
  int64_t size_ = 0;
};

// A file that appears at its path whole or not at all. Until Commit() the bytes
// go to a temporary file beside it, which the destructor removes.
class OutputFile {
 public:
  static absl::StatusOr<OutputFile> Create(const std::string& path);

  OutputFile(OutputFile&& other) noexcept;
  OutputFile& operator=(OutputFile&&) = delete;
  ~OutputFile();

  absl::Status Append(std::string_view bytes);
  absl::Status Commit();

 private:
  OutputFile(std::string path, std::string temporary, int descriptor)
      : path_(std::move(path)),
        temporary_(std::move(temporary)),
        descriptor_(descriptor) {}

  std::string path_;
  std::string temporary_;
  int descriptor_;
};

}  // namespace benday

#endif  // BENDAY_CORE_BASE_FILE_H_
