#include "core/base/scratch_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>

#include "core/base/fork.h"
#include "core/base/rounding.h"

namespace benday {
namespace {

struct Place {
  int descriptor;
  int64_t offset;
};

// A file and its mapping, which can be found from any address in that.
class ScratchFile {
 public:
  explicit ScratchFile(int descriptor) : descriptor_(descriptor) {}
  ScratchFile(const ScratchFile&) = delete;
  ScratchFile& operator=(const ScratchFile&) = delete;

  ~ScratchFile() {
    if (start_ != nullptr) {
      const IndexLock lock;
      All().by_end.erase(start_ + bytes_);
      munmap(start_, bytes_);
    }
    close(descriptor_);
  }

  // Returns null after an error.
  char* Map(int64_t bytes) {
    void* start = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED,
                       descriptor_, 0);
    if (start == MAP_FAILED) return nullptr;
    start_ = static_cast<char*>(start);
    bytes_ = bytes;
    const IndexLock lock;
    All().by_end[start_ + bytes] = this;
    return start_;
  }

  static std::optional<Place> Find(const void* address) {
    const auto* byte = static_cast<const char*>(address);
    const IndexLock lock;
    const auto found = All().by_end.upper_bound(byte);
    if (found == All().by_end.end() || byte < found->second->start_) {
      return std::nullopt;
    }
    return Place{found->second->descriptor_, byte - found->second->start_};
  }

 private:
  struct Index {
    std::mutex mutex;
    std::map<const char*, const ScratchFile*> by_end;
  };

  static Index& All() {
    static auto* const kIndex = new Index();
    return *kIndex;
  }

  struct IndexLock {
    ForkDelay delay;
    std::scoped_lock<std::mutex> lock{All().mutex};
  };

  int descriptor_;
  char* start_ = nullptr;
  int64_t bytes_ = 0;
};

// `call` is pread or pwrite.
template <typename Call, typename Byte>
absl::Status Transfer(Call call, Place place, Byte* memory, int64_t bytes,
                      std::string_view what) {
  for (int64_t done = 0; done < bytes;) {
    const int64_t count = call(place.descriptor, memory + done, bytes - done,
                               place.offset + done);
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) return absl::ErrnoToStatus(count < 0 ? errno : EIO, what);
    done += count;
  }
  return absl::OkStatus();
}

int64_t WholePages(int64_t bytes) {
  return RoundUp(bytes, sysconf(_SC_PAGESIZE));
}

}  // namespace

absl::Status MoveToScratchFile(absl::Span<Tensor* const> tensors) {
  // Not /tmp, which is often memory itself.
  const char* given = std::getenv("TMPDIR");
  const std::string folder =
      given != nullptr && *given != '\0' ? given : "/var/tmp";
  const std::string what = absl::StrCat("cannot write a scratch file in '",
                                        folder, "' (set by TMPDIR)");
  std::string path = folder + "/benday-XXXXXX";
  const int descriptor = mkostemp(path.data(), O_CLOEXEC);
  if (descriptor < 0) return absl::ErrnoToStatus(errno, what);
  unlink(path.c_str());
  const auto file = std::make_shared<ScratchFile>(descriptor);

  // Every block is written now, so that a full disk shows before any step.
  int64_t end = 0;
  for (const Tensor* tensor : tensors) {
    ABSL_RETURN_IF_ERROR(Transfer(pwrite, {descriptor, end},
                                  static_cast<const char*>(tensor->data()),
                                  tensor->bytes(), what));
    end += WholePages(tensor->bytes());
  }
  const char* next = file->Map(end);
  if (next == nullptr) return absl::ErrnoToStatus(errno, what);
  for (Tensor* tensor : tensors) {
    *tensor = Tensor::Borrow(tensor->type(), next, file);
    next += WholePages(tensor->bytes());
  }
  return absl::OkStatus();
}

absl::Status CopyStreaming(const void* from, void* to, int64_t bytes) {
  if (const std::optional<Place> source = ScratchFile::Find(from)) {
    return Transfer(pread, *source, static_cast<char*>(to), bytes,
                    "cannot read the scratch file");
  }
  if (const std::optional<Place> target = ScratchFile::Find(to)) {
    return Transfer(pwrite, *target, static_cast<const char*>(from), bytes,
                    "cannot write the scratch file");
  }
  std::memmove(to, from, bytes);
  return absl::OkStatus();
}

void PrefetchStreaming(const void* memory, int64_t bytes) {
  constexpr int64_t kChunk = 1
                             << 20;  // The kernel cuts a longer request short.
  const std::optional<Place> place = ScratchFile::Find(memory);
  for (int64_t done = 0; place && done < bytes; done += kChunk) {
    posix_fadvise(place->descriptor, place->offset + done,
                  std::min(kChunk, bytes - done), POSIX_FADV_WILLNEED);
  }
}

void ReleaseStreaming(const void* memory, int64_t bytes) {
  // On a shared mapping this loses nothing.
  if (ScratchFile::Find(memory))
    madvise(const_cast<void*>(memory), bytes, MADV_DONTNEED);
}

}  // namespace benday
