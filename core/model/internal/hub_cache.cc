#include "core/model/internal/hub_cache.h"

#include <algorithm>
#include <cstddef>
#include <filesystem>
#include <string>
#include <system_error>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"

namespace benday {
namespace {

namespace fs = std::filesystem;

constexpr char kBlobs[] = "blobs";
constexpr char kStoreMarker[] = ".huggingface-shared-blobs";
constexpr size_t kHashDigits = 64;
constexpr int kMaxLinks = 40;  // As many as Linux follows.

// A repository's blob is as deep in the cache as a shared one.
fs::path CacheOf(const fs::path& blob) {
  return blob.parent_path().parent_path().parent_path();
}

bool IsRepositoryBlob(const fs::path& path) {
  const fs::path folder = path.parent_path();
  return folder.filename() == kBlobs &&
         absl::StrContains(folder.parent_path().filename().string(), "--");
}

// The link at the end of the chain from `path`, in its real folder, if any.
fs::path LastLink(fs::path path) {
  fs::path last;
  std::error_code error;
  for (int i = 0; i < kMaxLinks && fs::is_symlink(path, error); ++i) {
    last = fs::canonical(path.parent_path(), error) / path.filename();
    path = last.parent_path() / fs::read_symlink(last, error);
  }
  return last;
}

}  // namespace

bool IsSharedBlob(const fs::path& real) {
  const std::string hash = real.filename().string();
  const fs::path store = CacheOf(real) / kBlobs;
  std::error_code error;
  return hash.size() == kHashDigits &&
         std::ranges::all_of(hash, absl::ascii_isxdigit) &&
         real.parent_path() == store / hash.substr(0, 2) &&
         fs::is_regular_file(store / kStoreMarker, error);
}

fs::path OwnPlace(const fs::path& path) {
  std::error_code error;
  const fs::path absolute = fs::absolute(path, error);
  fs::path real = fs::weakly_canonical(absolute, error);
  if (!IsSharedBlob(real)) return real;
  const fs::path link = LastLink(absolute);
  return IsRepositoryBlob(link) && CacheOf(link) == CacheOf(real) ? link : real;
}

}  // namespace benday
