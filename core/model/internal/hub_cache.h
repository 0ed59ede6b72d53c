// The layout of Hugging Face's cache. A file of a snapshot links to one of its
// repository's, CACHE/models--OWNER--NAME/blobs/ETAG. That may link on into a
// store that all repositories share, CACHE/blobs/HA/HASH.

#ifndef BENDAY_CORE_MODEL_INTERNAL_HUB_CACHE_H_
#define BENDAY_CORE_MODEL_INTERNAL_HUB_CACHE_H_

#include <filesystem>

namespace benday {

// Whether a path without links is in such a store, where its neighbours are
// other models' files.
bool IsSharedBlob(const std::filesystem::path& real);

// `path` with its links resolved, but for a last one from a repository into its
// cache's store. So the result says whose file it is. Empty after an error.
std::filesystem::path OwnPlace(const std::filesystem::path& path);

}  // namespace benday

#endif  // BENDAY_CORE_MODEL_INTERNAL_HUB_CACHE_H_
