#include "core/base/string_elements.h"

#include <list>
#include <string>
#include <utility>

namespace benday {
namespace {

thread_local std::list<std::string> kept;

}  // namespace

StringElement KeepString(std::string text) {
  return &kept.emplace_back(std::move(text));
}

StringScope::StringScope() : kept_before_(kept.size()) {}

StringScope::~StringScope() { kept.resize(kept_before_); }

}  // namespace benday
