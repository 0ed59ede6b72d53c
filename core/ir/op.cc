#include "core/ir/op.h"

#include <optional>
#include <string>
#include <string_view>

#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"

namespace benday {
namespace {

// One entry of OpDef::attributes.
struct Declaration {
  explicit Declaration(std::string_view text)
      : required(!absl::ConsumeSuffix(&text, "?")),
        name(text.substr(0, text.find(':'))) {
    text.remove_prefix(name.size());
    if (!absl::ConsumePrefix(&text, ":")) return;
    for (int i = 0; i <= static_cast<int>(AttributeKind::kGraph); ++i) {
      const auto candidate = static_cast<AttributeKind>(i);
      if (AttributeKindName(candidate) == text) kind = candidate;
    }
  }

  bool required;
  std::string_view name;
  std::optional<AttributeKind> kind;
};

constexpr std::string_view kAnyAttributes = "*";

auto Entries(const OpDef& def) {
  const std::string_view listed = def.attributes;
  return absl::StrSplit(listed == kAnyAttributes ? "" : listed, ' ',
                        absl::SkipEmpty());
}

std::string DescribeArity(Arity arity) {
  if (arity.max == kVariadic) return absl::StrCat("at least ", arity.min);
  if (arity.max == arity.min) return absl::StrCat(arity.min);
  return absl::StrCat(arity.min, " to ", arity.max);
}

}  // namespace

std::optional<AttributeKind> DeclaredKind(const OpDef& def,
                                          std::string_view attribute) {
  if (def.is_macro() &&
      (attribute == kOpsetAttribute || attribute == kOutputCountAttribute ||
       attribute == kNodeIndexAttribute)) {
    return AttributeKind::kInt;
  }
  for (std::string_view entry : Entries(def)) {
    if (!entry.starts_with(attribute)) continue;
    if (Declaration declared(entry); declared.name == attribute) {
      return declared.kind;
    }
  }
  return std::nullopt;
}

std::string ContainerKindOf(Value value) {
  const Node* node = value.producer();
  if (node == nullptr || !node->is(kContainerOp)) return "";
  return node->attrs().GetString("kind");
}

absl::Status CheckSignature(const Node& node) {
  const OpDef& def = node.def();
  if (!def.refusal.empty()) return Unsupported(def.refusal);
  if (node.input_count() < def.inputs.min ||
      node.input_count() > def.inputs.max) {
    return Invalid("it takes ", DescribeArity(def.inputs), " inputs, not ",
                   node.input_count());
  }
  const int required = def.is_macro() ? def.inputs.min : node.input_count();
  for (int i = 0; i < required; ++i) {
    if (!node.input(i)) return Invalid("input ", i, " is missing");
    if (node.input(i).dtype() == DType::kString && !def.is_macro() &&
        !def.takes_strings) {
      return Invalid("it needs numbers, not strings");
    }
  }
  for (const auto& [name, value] : node.attrs()) {
    const std::optional<AttributeKind> kind = DeclaredKind(def, name);
    if (!kind && def.attributes == kAnyAttributes) continue;
    if (!kind) return Invalid("it has no attribute '", name, "'");
    if (*kind != KindOf(value)) {
      return Invalid("attribute '", name, "' must be of kind ",
                     AttributeKindName(*kind), ", not ",
                     AttributeKindName(KindOf(value)));
    }
  }
  for (std::string_view entry : Entries(def)) {
    if (entry.ends_with('?')) continue;
    if (Declaration declared(entry); !node.attrs().Has(declared.name)) {
      return Invalid("attribute '", declared.name, "' is missing");
    }
  }
  return absl::OkStatus();
}

absl::Status CheckDefinition(const OpDef& def) {
  if (def.key.empty()) return Invalid("an op has no key");
  if (!def.infer && !def.decompose && def.refusal.empty()) {
    return Invalid("op '", def.key,
                   "' has neither shape inference nor a decomposition");
  }
  if (def.roles && std::ssize(*def.roles) > def.inputs.max) {
    return Invalid("op '", def.key,
                   "' gives roles to more inputs than it takes");
  }
  for (std::string_view entry : Entries(def)) {
    if (!Declaration(entry).kind) {
      return Invalid("op '", def.key, "' declares the attribute '", entry,
                     "', which is not of the form NAME:KIND");
    }
  }
  return absl::OkStatus();
}

}  // namespace benday
