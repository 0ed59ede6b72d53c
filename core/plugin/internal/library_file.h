// What a shared library's file shows before any of its code runs.

#ifndef BENDAY_CORE_PLUGIN_INTERNAL_LIBRARY_FILE_H_
#define BENDAY_CORE_PLUGIN_INTERNAL_LIBRARY_FILE_H_

#include <optional>
#include <string>

#include "core/base/status.h"

namespace benday {

// The functions that BENDAY_PLUGIN defines.
inline constexpr char kEntrySymbol[] = "BendayPluginMain";
inline constexpr char kFingerprintSymbol[] = "BendayPluginFingerprint";

struct LibraryFile {
  bool is_plugin = false;                  // Whether it defines both.
  std::optional<std::string> fingerprint;  // If its constants hold one.
};

// Refuses a file that is no shared library, or is cut short: the dynamic linker
// would crash on that.
absl::StatusOr<LibraryFile> ReadLibraryFile(const std::string& path);

}  // namespace benday

#endif  // BENDAY_CORE_PLUGIN_INTERNAL_LIBRARY_FILE_H_
