#include "core/base/file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <functional>
#include <random>
#include <string>
#include <string_view>
#include <system_error>
#include <thread>
#include <utility>

#include "core/base/tensor_type.h"

namespace benday {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kTemporaryPrefix = ".benday-";
constexpr std::string_view kTemporarySuffix = ".partial";

absl::Status LastError(std::string_view verb, const std::string& path) {
  const int error = errno;
  return absl::ErrnoToStatus(error,
                             absl::StrCat("cannot ", verb, " '", path, "'"));
}

// The last target need not exist.
fs::path FollowLinks(fs::path path) {
  constexpr int kMaxLinks = 40;  // Linux's own limit.
  for (int i = 0; i < kMaxLinks; ++i) {
    std::error_code error;
    const fs::path target = fs::read_symlink(path, error);
    if (error) break;
    path = path.parent_path() / target;
  }
  return path;
}

std::string NewTemporaryName() {
  std::random_device random;
  return absl::StrCat(kTemporaryPrefix, absl::Hex(random(), absl::kZeroPad8),
                      absl::Hex(random(), absl::kZeroPad8), kTemporarySuffix);
}

// A writer holds a lock on its temporary file for as long as it lives.
void RemoveAbandoned(const fs::path& folder) {
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    const std::string name = entry->path().filename();
    if (!name.starts_with(kTemporaryPrefix) ||
        !name.ends_with(kTemporarySuffix)) {
      continue;
    }
    const char* path = entry->path().c_str();
    const int file = open(path, O_WRONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
    if (file < 0) continue;
    if (flock(file, LOCK_EX | LOCK_NB) == 0) unlink(path);
    close(file);
  }
}

// Where the file system has no locks, nobody can take one to remove the file.
void Lock(int descriptor) {
  while (flock(descriptor, LOCK_EX) != 0 && errno == EINTR) {
  }
}

std::string PathOfDescriptor(int descriptor) {
  return absl::StrCat("/proc/self/fd/", descriptor);
}

// As far as this user and this file system allow.
void CopyPermissions(const struct stat& from, int to) {
  constexpr uid_t kSameOwner = -1;
  mode_t mode = from.st_mode & ACCESSPERMS;
  if (fchown(to, from.st_uid, from.st_gid) != 0 &&
      fchown(to, kSameOwner, from.st_gid) != 0) {
    mode &= ~S_IRWXG | (mode << 3);  // Another group gets what anyone does.
  }
  fchmod(to, mode);
}

// Passes over a folder that may not be read, or that cannot be synchronised.
bool SyncFolder(int folder) {
  const int readable = openat(folder, ".", O_RDONLY | O_CLOEXEC);
  if (readable < 0) return true;
  const bool synced = fsync(readable) == 0 || errno == EINVAL;
  close(readable);
  return synced;
}

}  // namespace

absl::StatusOr<InputFile> InputFile::Open(const std::string& path) {
  // Without O_NONBLOCK, opening a named pipe would wait for a writer.
  InputFile file(path, open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat status{};
  if (file.descriptor_ < 0 || fstat(file.descriptor_, &status) != 0) {
    return LastError("open", path);
  }
  if (!S_ISREG(status.st_mode)) {
    return Invalid("'", path, "' is ",
                   S_ISDIR(status.st_mode) ? "a folder, " : "", "not a file");
  }
  file.size_ = status.st_size;
  return file;
}

InputFile::InputFile(InputFile&& other) noexcept
    : path_(std::move(other.path_)),
      descriptor_(std::exchange(other.descriptor_, -1)),
      size_(other.size_) {}

InputFile::~InputFile() {
  if (descriptor_ >= 0) close(descriptor_);
}

absl::Status InputFile::Read(int64_t offset, int64_t bytes,
                             void* destination) const {
  for (int64_t done = 0; done < bytes;) {
    const ssize_t count =
        pread(descriptor_, static_cast<char*>(destination) + done, bytes - done,
              offset + done);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) return LastError("read", path_);
    if (count == 0) {
      return Invalid("'", path_, "' is truncated: it has ", size_,
                     " bytes, but ", bytes, " are needed from byte ", offset);
    }
    done += count;
  }
  return absl::OkStatus();
}

absl::StatusOr<OutputFile> OutputFile::Create(const std::string& path,
                                              Replace replace) {
  struct stat old{};
  const bool follows = replace == Replace::kTarget;
  const bool exists = (follows ? stat : lstat)(path.c_str(), &old) == 0;
  if (!exists && (errno != ENOENT || path.empty())) {
    return LastError("write", path);
  }
  const bool replaces_file = exists && !S_ISLNK(old.st_mode);
  // Commit() would fail on a folder, and replace a device or a pipe.
  if (replaces_file && !S_ISREG(old.st_mode)) {
    return Invalid("cannot write '", path, "': it is ",
                   S_ISDIR(old.st_mode) ? "a folder, " : "", "not a file");
  }
  if (replaces_file &&
      faccessat(AT_FDCWD, path.c_str(), W_OK, AT_EACCESS) != 0) {
    return LastError("write", path);
  }

  const fs::path target = follows ? FollowLinks(path) : fs::path(path);
  const fs::path folder = target.has_parent_path() ? target.parent_path() : ".";
  OutputFile file(path);
  file.name_ = target.filename();
  file.folder_ = open(folder.c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC);
  if (file.folder_ < 0) return LastError("write", path);
  RemoveAbandoned(folder);
  ABSL_RETURN_IF_ERROR(file.OpenTemporary());
  if (replaces_file) CopyPermissions(old, file.descriptor_);
  return file;
}

absl::Status OutputFile::OpenTemporary() {
  constexpr int kFlags = O_WRONLY | O_CLOEXEC;
  descriptor_ = openat(folder_, ".", kFlags | O_TMPFILE, DEFFILEMODE);
  if (descriptor_ >= 0 &&
      access(PathOfDescriptor(descriptor_).c_str(), F_OK) == 0) {
    Lock(descriptor_);
    return absl::OkStatus();
  }
  // Until it is locked, another writer may take the file for abandoned.
  do {
    if (descriptor_ >= 0) close(descriptor_);
    const std::string name = NewTemporaryName();
    descriptor_ =
        openat(folder_, name.c_str(), kFlags | O_CREAT | O_EXCL, DEFFILEMODE);
    if (descriptor_ < 0) return LastError("write", path_);
    temporary_ = name;
    Lock(descriptor_);
  } while (faccessat(folder_, temporary_.c_str(), F_OK, 0) != 0 &&
           errno == ENOENT);
  return absl::OkStatus();
}

OutputFile::OutputFile(OutputFile&& other) noexcept
    : path_(std::move(other.path_)),
      folder_(std::exchange(other.folder_, -1)),
      name_(std::move(other.name_)),
      temporary_(std::exchange(other.temporary_, "")),
      descriptor_(std::exchange(other.descriptor_, -1)) {}

OutputFile::~OutputFile() {
  if (descriptor_ >= 0) close(descriptor_);
  if (!temporary_.empty()) unlinkat(folder_, temporary_.c_str(), 0);
  if (folder_ >= 0) close(folder_);
}

absl::Status OutputFile::HoldRoom(int64_t bytes) {
  int error = 0;
  do {
    error = posix_fallocate(descriptor_, 0, bytes);
  } while (error == EINTR);
  if (error == 0 || error == EOPNOTSUPP || error == EINVAL) {
    return absl::OkStatus();
  }
  return absl::ErrnoToStatus(
      error, absl::StrCat("cannot write '", path_, "', which needs room for ",
                          BytesToString(bytes)));
}

absl::Status OutputFile::Append(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = write(descriptor_, bytes.data(), bytes.size());
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) return LastError("write", path_);
    bytes.remove_prefix(count);
  }
  return absl::OkStatus();
}

absl::Status OutputFile::Commit() {
  if (fsync(descriptor_) != 0) return LastError("write", path_);
  if (temporary_.empty()) {  // Linking cannot replace a file; renaming can.
    const std::string name = NewTemporaryName();
    if (linkat(AT_FDCWD, PathOfDescriptor(descriptor_).c_str(), folder_,
               name.c_str(), AT_SYMLINK_FOLLOW) != 0) {
      return LastError("write", path_);
    }
    temporary_ = name;
  }
  if (renameat(folder_, temporary_.c_str(), folder_, name_.c_str()) != 0) {
    return LastError("write", path_);
  }
  temporary_.clear();
  // Other programs lock the files that they read.
  close(std::exchange(descriptor_, -1));
  return SyncFolder(folder_) ? absl::OkStatus() : LastError("write", path_);
}

absl::StatusOr<PathClaim> PathClaim::Create(const std::string& path) {
  std::error_code error;
  const fs::path target = fs::absolute(FollowLinks(path), error);
  const size_t digest = std::hash<std::string>()(target.filename());
  const std::string file =
      target.parent_path() / absl::StrCat(kTemporaryPrefix, "claim-",
                                          absl::Hex(digest), kTemporarySuffix);
  // Whoever removes an abandoned one holds its lock for a moment.
  constexpr int kAttempts = 5;
  for (int attempt = 0; attempt < kAttempts; ++attempt) {
    if (attempt > 0) std::this_thread::sleep_for(std::chrono::milliseconds(20));
    const int descriptor = open(
        file.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC | O_NOFOLLOW, DEFFILEMODE);
    if (descriptor < 0) return LastError("write", path);
    const bool taken =
        flock(descriptor, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
    struct stat status{};
    if (!taken && fstat(descriptor, &status) == 0 && status.st_nlink > 0) {
      return PathClaim(file, descriptor);
    }
    close(descriptor);
  }
  return absl::AlreadyExistsError(
      absl::StrCat("'", path, "' is in use by another run"));
}

PathClaim::PathClaim(PathClaim&& other) noexcept
    : file_(std::move(other.file_)),
      descriptor_(std::exchange(other.descriptor_, -1)) {}

PathClaim::~PathClaim() {
  if (descriptor_ < 0) return;
  unlink(file_.c_str());
  close(descriptor_);
}

}  // namespace benday
