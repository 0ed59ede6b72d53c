#include "core/base/attributes.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

namespace benday {

std::string_view AttributeKindName(AttributeKind kind) {
  constexpr std::array<std::string_view, 8> kNames = {
      "int", "float", "string", "ints", "floats", "strings", "tensor", "graph"};
  return kNames[static_cast<int>(kind)];
}

// Out of line, because the variant's are slow to compile in every user.
Attributes::Attributes() = default;
Attributes::Attributes(const Attributes&) = default;
Attributes::Attributes(Attributes&&) noexcept = default;
Attributes& Attributes::operator=(const Attributes&) = default;
Attributes& Attributes::operator=(Attributes&&) noexcept = default;
Attributes::~Attributes() = default;
bool Attributes::operator==(const Attributes& other) const = default;

Attributes::Attributes(std::initializer_list<Entry> entries) {
  for (const auto& [name, value] : entries) Set(name, value);
}

Attributes& Attributes::Set(std::string_view name, Attribute value) {
  auto place = std::ranges::lower_bound(entries_, name, {}, &Entry::first);
  if (place != entries_.end() && place->first == name) {
    place->second = std::move(value);
  } else {
    entries_.emplace(place, name, std::move(value));
  }
  return *this;
}

void Attributes::Erase(std::string_view name) {
  std::erase_if(entries_,
                [&](const Entry& entry) { return entry.first == name; });
}

const Attribute* Attributes::Find(std::string_view name) const {
  for (const auto& [key, value] : entries_) {
    if (key == name) return &value;
  }
  return nullptr;
}

template <typename T>
const T* Attributes::FindAs(std::string_view name) const {
  return std::get_if<T>(Find(name));
}

int64_t Attributes::GetInt(std::string_view name, int64_t fallback) const {
  const auto* value = FindAs<int64_t>(name);
  return value != nullptr ? *value : fallback;
}

bool Attributes::GetBool(std::string_view name, bool fallback) const {
  return GetInt(name, fallback ? 1 : 0) != 0;
}

double Attributes::GetFloat(std::string_view name, double fallback) const {
  const auto* value = FindAs<double>(name);
  return value != nullptr ? *value : fallback;
}

std::string Attributes::GetString(std::string_view name,
                                  std::string_view fallback) const {
  const auto* value = FindAs<std::string>(name);
  return value != nullptr ? *value : std::string(fallback);
}

Ints Attributes::GetInts(std::string_view name, const Ints& fallback) const {
  const auto* value = FindAs<Ints>(name);
  return value != nullptr ? *value : fallback;
}

std::vector<double> Attributes::GetFloats(std::string_view name) const {
  const auto* value = FindAs<std::vector<double>>(name);
  return value != nullptr ? *value : std::vector<double>();
}

std::vector<std::string> Attributes::GetStrings(std::string_view name) const {
  const auto* value = FindAs<std::vector<std::string>>(name);
  return value != nullptr ? *value : std::vector<std::string>();
}

const Tensor* Attributes::GetTensor(std::string_view name) const {
  return FindAs<Tensor>(name);
}

const ModelGraph* Attributes::GetGraph(std::string_view name) const {
  const auto* value = FindAs<std::shared_ptr<const ModelGraph>>(name);
  return value != nullptr ? value->get() : nullptr;
}

DType Attributes::GetDType(std::string_view name, DType fallback) const {
  return DTypeFromName(GetString(name)).value_or(fallback);
}

}  // namespace benday
