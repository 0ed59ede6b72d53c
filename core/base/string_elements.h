// How tensors hold strings.
//
// An element points to its text, so kernels move it like any number. The texts
// belong to the tensor that was made from them or cloned, and not to one that
// the elements were merely copied into.

#ifndef BENDAY_CORE_BASE_STRING_ELEMENTS_H_
#define BENDAY_CORE_BASE_STRING_ELEMENTS_H_

#include <cstddef>
#include <string>
#include <string_view>

namespace benday {

// Null is the empty string, so zeros are valid elements.
using StringElement = const std::string*;

inline std::string_view TextOf(StringElement element) {
  return element != nullptr ? std::string_view(*element) : std::string_view();
}

// For a kernel that makes strings. The text lasts to the end of the calling
// thread's innermost StringScope, which spans the run.
StringElement KeepString(std::string text);

class StringScope {
 public:
  StringScope();
  StringScope(const StringScope&) = delete;
  StringScope& operator=(const StringScope&) = delete;
  ~StringScope();

 private:
  size_t kept_before_;
};

}  // namespace benday

#endif  // BENDAY_CORE_BASE_STRING_ELEMENTS_H_
