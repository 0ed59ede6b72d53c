#include <algorithm>
#include <array>
#include <charconv>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "core/base/string_elements.h"
#include "core/ir/text.h"

namespace benday {
namespace {

std::string Quote(std::string_view text) {
  return absl::StrCat(
      "\"", absl::StrReplaceAll(absl::Utf8SafeCEscape(text), {{"\\'", "'"}}),
      "\"");
}

// Quoted unless the parser would read it back as a plain name.
std::string Name(std::string_view name) {
  const bool plain =
      !name.empty() && absl::ascii_isalpha(name[0]) && name != "variable" &&
      name != "return" && std::ranges::all_of(name, [](char c) {
        return absl::ascii_isalnum(c) || c == '_' || c == '.' || c == '/';
      });
  return plain ? std::string(name) : Quote(name);
}

// The shortest digits that read back as the same number.
template <typename T>
std::string Shortest(T number) {
  std::array<char, 32> digits{};
  return {digits.data(),
          std::to_chars(digits.begin(), digits.end(), number).ptr};
}

template <typename Range, typename Format>
std::string Join(const Range& items, std::string_view separator,
                 Format format) {
  return absl::StrJoin(items, separator,
                       [&](std::string* out, const auto& item) {
                         absl::StrAppend(out, format(item));
                       });
}

class Printer {
 public:
  Printer(const Graph& graph, const PrintOptions& options, int indent)
      : graph_(graph),
        options_(options),
        indent_(indent),
        numbers_(graph.value_count()) {}

  std::string Print() {
    std::string text = absl::StrCat(
        "graph(",
        Join(graph_.parameters(), ", ",
             [&](Value parameter) { return FormatParameter(parameter); }),
        ") {\n");
    const std::string margin(indent_, ' ');
    for (const Node* node : graph_.nodes()) {
      absl::StrAppend(&text, margin, "  ", FormatNode(*node), "\n");
    }
    absl::StrAppend(&text, margin, "  return ",
                    Join(graph_.results(), ", ",
                         [&](const Result& r) { return FormatResult(r); }),
                    "\n", margin, "}");
    return text;
  }

 private:
  std::string FormatParameter(Value parameter) const {
    const VariableInfo* info = parameter.variable();
    return absl::StrCat(
        info != nullptr ? "variable " : "", Name(parameter.name()), ": ",
        parameter.type().ToString(),
        info != nullptr && options_.origins ? FormatVariable(*info) : "");
  }

  static std::string FormatVariable(const VariableInfo& info) {
    if (info == VariableInfo()) return "";
    return absl::StrCat(
        " {", kVariableKindNames[static_cast<int>(info.kind)],
        info.of.empty() ? "" : " of=" + Quote(info.of),
        info.pieces == 1 ? "" : absl::StrCat(" pieces=", info.pieces),
        info.form == "" ? "" : " form=" + (info.form ? Quote(*info.form) : "_"),
        "}");
  }

  std::string FormatResult(const Result& result) const {
    std::string text = Format(result.value);
    if (!result.name.empty()) {
      absl::StrAppend(&text, " as ", Quote(result.name));
    }
    if (result.tied_to) {
      absl::StrAppend(&text, " into ", Format(result.tied_to));
    }
    return text;
  }

  std::string FormatNode(const Node& node) {
    for (Value output : node.outputs()) numbers_[output.id()] = next_number_++;
    const auto format = [&](Value value) { return Format(value); };
    std::string text =
        absl::StrCat(Join(node.outputs(), ", ", format), " = ", node.op(), "(",
                     Join(node.inputs(), ", ", format), ")");
    for (const auto& [name, value] : node.attrs()) {
      absl::StrAppend(
          &text, " ", name, "=",
          std::visit([&](const auto& held) { return Format(held); }, value));
    }
    for (const Region& region : node.regions()) {
      absl::StrAppend(&text, " ",
                      Printer(*region, options_, indent_ + 2).Print());
    }
    absl::StrAppend(&text, " : ", Join(node.outputs(), ", ", [](Value value) {
      return value.type().ToString();
    }));
    if (options_.origins) text += FormatOrigin(node.origin());
    return text;
  }

  static std::string FormatOrigin(const Origin& origin) {
    std::vector<std::string> fields;
    if (!origin.source.empty()) {
      fields.push_back("source=" + Quote(origin.source));
    }
    const auto add = [&](std::string_view name, int value) {
      if (value >= 0) fields.push_back(absl::StrCat(name, "=", value));
    };
    add("device", origin.placement.device);
    add("period", origin.placement.period);
    if (origin.role != Role::kForward) {
      fields.emplace_back(kRoleNames[static_cast<int>(origin.role)]);
    }
    if (fields.empty()) return "";
    return absl::StrCat(" {", absl::StrJoin(fields, " "), "}");
  }

  std::string Format(Value value) const {
    if (value.constant() != nullptr) return Format(*value.constant());
    if (value.is_parameter()) return Name(value.name());
    return absl::StrCat("%", numbers_[value.id()]);
  }

  std::string Format(const Tensor& tensor) const {
    std::string elements;
    if (!tensor.has_data() || tensor.size() > options_.max_constant_elements) {
      elements = "...";
    } else if (tensor.dtype() == DType::kString) {
      elements = Join(
          tensor.values<StringElement>(), ",",
          [](StringElement each) { return Quote(std::string(TextOf(each))); });
    } else if (IsFloat(tensor.dtype()) || IsStorageOnly(tensor.dtype())) {
      elements = Join(tensor.ToDoubles(), ",", [&](double number) {
        return tensor.dtype() == DType::kF64
                   ? Shortest(number)
                   : Shortest(static_cast<float>(number));
      });
    } else {
      elements = absl::StrJoin(tensor.ToInts(), ",");
    }
    return absl::StrCat(tensor.type().ToString(), "{", elements, "}");
  }

  static std::string Format(int64_t number) { return absl::StrCat(number); }
  static std::string Format(double number) { return Shortest(number); }
  static std::string Format(const std::string& text) { return Quote(text); }
  static std::string Format(const std::shared_ptr<const ModelGraph>&) {
    return "...";
  }
  template <typename T>
  static std::string Format(const std::vector<T>& items) {
    return absl::StrCat(
        "[", Join(items, ",", [](const T& item) { return Format(item); }), "]");
  }

  const Graph& graph_;
  const PrintOptions& options_;
  int indent_;
  std::vector<int> numbers_;  // By value id.
  int next_number_ = 0;
};

}  // namespace

std::string PrintGraph(const Graph& graph, const PrintOptions& options) {
  return Printer(graph, options, 0).Print() + "\n";
}

}  // namespace benday
