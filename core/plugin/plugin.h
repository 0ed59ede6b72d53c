// Makes a shared library a plugin. One of its files ends with
//
//   BENDAY_PLUGIN(registry) { registry.AddOp(...); }
//
// That function is the library's only way in: it has no static initialisers.

#ifndef BENDAY_CORE_PLUGIN_PLUGIN_H_
#define BENDAY_CORE_PLUGIN_PLUGIN_H_

#include "absl/base/config.h"
#include "core/plugin/interface_hash.h"
#include "core/plugin/registry.h"  // IWYU pragma: export

#define BENDAY_QUOTE_TOKENS(tokens) #tokens
#define BENDAY_QUOTE(macro) BENDAY_QUOTE_TOKENS(macro)

// Plugins are compatible at source level. This C string is what must be equal
// for the core and a plugin to share C++ objects. The build hashes the public
// headers for it.
#define BENDAY_FINGERPRINT                                     \
  "interface " BENDAY_INTERFACE_HASH ", compiler " __VERSION__ \
  ", abseil " BENDAY_QUOTE(ABSL_LTS_RELEASE_VERSION)

#define BENDAY_EXPORT __attribute__((visibility("default")))

// NOLINTBEGIN(bugprone-macro-parentheses): `registry` names a parameter.
#define BENDAY_PLUGIN(registry)                                    \
  extern "C" BENDAY_EXPORT const char* BendayPluginFingerprint() { \
    return BENDAY_FINGERPRINT;                                     \
  }                                                                \
  extern "C" BENDAY_EXPORT void BendayPluginMain(::benday::Registry& registry)
// NOLINTEND(bugprone-macro-parentheses)

#endif  // BENDAY_CORE_PLUGIN_PLUGIN_H_
