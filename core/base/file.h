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

// A file that appears at its path whole or not at all, even if the process is
// killed or the power fails. It keeps the permissions of a file that it
// replaces, and refuses to replace one that is read-only.
//
// Until Commit() the bytes go to a file without a name or, where the file
// system has none such, to a hidden one. If the process dies, the next
// OutputFile in that folder removes it.
class OutputFile {
 public:
  // What to replace if the path is a symbolic link.
  enum class Replace : uint8_t { kTarget, kLink };

  static absl::StatusOr<OutputFile> Create(const std::string& path,
                                           Replace replace = Replace::kTarget);

  OutputFile(OutputFile&& other) noexcept;
  OutputFile& operator=(OutputFile&&) = delete;
  ~OutputFile();

  // Takes that much room on the disk. A file that holds room is not written: it
  // is destroyed to make way for one that is.
  absl::Status HoldRoom(int64_t bytes);

  absl::Status Append(std::string_view bytes);
  absl::Status Commit();

 private:
  explicit OutputFile(std::string path) : path_(std::move(path)) {}

  absl::Status OpenTemporary();

  std::string path_;  // As given, for messages.
  int folder_ = -1;
  std::string name_;       // In the folder.
  std::string temporary_;  // Likewise, or empty.
  int descriptor_ = -1;
};

// Tells other processes, for as long as it lives, that a path is in use. It is
// a hidden file beside that path, which the next OutputFile removes if the
// process dies.
class PathClaim {
 public:
  // Fails with absl::AlreadyExistsError if the path is claimed.
  static absl::StatusOr<PathClaim> Create(const std::string& path);

  PathClaim(PathClaim&& other) noexcept;
  PathClaim& operator=(PathClaim&&) = delete;
  ~PathClaim();

 private:
  PathClaim(std::string file, int descriptor)
      : file_(std::move(file)), descriptor_(descriptor) {}

  std::string file_;
  int descriptor_;
};

}  // namespace benday

#endif  // BENDAY_CORE_BASE_FILE_H_
