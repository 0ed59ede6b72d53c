// Loads plugins into a registry. Nothing is ever unloaded.

#ifndef BENDAY_CORE_PLUGIN_LOADER_H_
#define BENDAY_CORE_PLUGIN_LOADER_H_

#include <string>

#include "core/base/status.h"
#include "core/plugin/registry.h"

namespace benday {

// Loading the same file again does nothing. After an error the registry is as
// it was.
absl::Status LoadPlugin(const std::string& path, Registry& registry);

// Loads the plugins that the program was linked with: those among its Bazel
// dependencies. They are found wherever the dynamic linker found them.
absl::Status LoadLinkedPlugins(Registry& registry);

// Loads those, and then the files and the folders' plugins that the variable
// BENDAY_PLUGIN_PATH lists between colons. Stops at the first error.
absl::Status LoadDefaultPlugins(Registry& registry);

}  // namespace benday

#endif  // BENDAY_CORE_PLUGIN_LOADER_H_
