#include "ops/strings/primitives.h"

#include <algorithm>
#include <array>
#include <climits>
#include <clocale>
#include <cstddef>
#include <cstdint>
#include <cwchar>
#include <cwctype>
#include <iterator>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "backends/host/host_backend.h"
#include "backends/host/strided.h"
#include "core/base/string_elements.h"
#include "ops/type_rules.h"
#include "re2/re2.h"

namespace benday::onnx_ops::strings {
namespace {

using Pattern = std::shared_ptr<const RE2>;

absl::StatusOr<Pattern> PatternOf(const Node& node) {
  RE2::Options options;
  options.set_log_errors(false);
  options.set_longest_match(node.attrs().GetBool("finds"));
  auto pattern =
      std::make_shared<const RE2>(node.attrs().GetString("pattern"), options);
  if (pattern->ok()) return pattern;
  return Invalid("the pattern '", pattern->pattern(),
                 "' is wrong: ", pattern->error());
}

absl::StatusOr<Types> Infer(const Node& node) {
  ABSL_ASSIGN_OR_RETURN(TensorType type, CommonType(node.inputs()));
  if (type.dtype != DType::kString) {
    return Invalid("it needs strings, not ", LongDTypeName(type.dtype));
  }
  if (node.attrs().Has("pattern"))
    ABSL_RETURN_IF_ERROR(PatternOf(node).status());
  if (node.is(kEqual) || node.is(kMatches)) type.dtype = DType::kBool;
  if (!node.is(kSplit)) return Types{type};
  const TensorType counts = {DType::kI64, type.shape};
  type.shape.push_back(node.attrs().GetInt("width"));
  return Types{type, counts};
}

// Gives `formula` the texts of the first and the last input.
template <typename Formula>
Kernel Map(const Node& node, const Formula& formula) {
  const int last = node.input_count() - 1;
  const auto map_of = [&](int input) {
    return host::Strided::Broadcast(node.input(input).shape(),
                                    node.output().shape());
  };
  return {[=, first_map = map_of(0),
           last_map = map_of(last)](const KernelArgs& args) {
    auto* out = args.out<decltype(formula("", ""))>();
    for (int64_t i = 0; i < first_map.size(); ++i) {
      out[i] =
          formula(TextOf(args.in<StringElement>()[first_map.OffsetOf(i)]),
                  TextOf(args.in<StringElement>(last)[last_map.OffsetOf(i)]));
    }
    return absl::OkStatus();
  }};
}

using Text = std::string_view;

absl::StatusOr<Kernel> PrepareEqual(const Node& node) {
  return Map(node, [](Text x, Text y) { return x == y; });
}

absl::StatusOr<Kernel> PrepareConcat(const Node& node) {
  return Map(node,
             [](Text x, Text y) { return KeepString(absl::StrCat(x, y)); });
}

absl::StatusOr<Kernel> PrepareMatches(const Node& node) {
  ABSL_ASSIGN_OR_RETURN(const Pattern pattern, PatternOf(node));
  return Map(node,
             [pattern](Text x, Text) { return RE2::FullMatch(x, *pattern); });
}

// Bytes that are no character stay as they are.
std::string ChangeCase(Text text, bool upper, locale_t unicode) {
  const locale_t before = uselocale(unicode);
  std::string changed;
  while (!text.empty()) {
    std::mbstate_t state = {};
    wchar_t character = 0;
    size_t length = std::mbrtowc(&character, text.data(), text.size(), &state);
    if (length == 0 || length > text.size()) {
      length = 1;
      changed += text[0];
    } else {
      std::array<char, MB_LEN_MAX> bytes;
      const auto other = static_cast<wchar_t>(upper ? std::towupper(character)
                                                    : std::towlower(character));
      changed.append(bytes.data(), std::wcrtomb(bytes.data(), other, &state));
    }
    text.remove_prefix(length);
  }
  uselocale(before);
  return changed;
}

absl::StatusOr<Kernel> PrepareChangeCase(const Node& node) {
  static const locale_t kUnicode = newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
  if (kUnicode == nullptr)
    return Unsupported("changing case needs the locale C.UTF-8");
  return Map(node, [upper = node.attrs().GetBool("upper")](Text x, Text) {
    return KeepString(ChangeCase(x, upper, kUnicode));
  });
}

bool StartsCharacter(char byte) { return (byte & 0xC0) != 0x80; }

struct Splitter {
  std::vector<Text> Split(Text text) const {
    std::vector<Text> parts;
    const auto add = [&](Text part) {
      if (std::ranges::count_if(part, StartsCharacter) >= shortest)
        parts.push_back(part);
    };
    size_t start = 0;  // Of the next piece.
    Text match;
    for (size_t from = 0;
         from < text.size() &&
         pattern->Match(text, from, text.size(), RE2::UNANCHORED, &match, 1);) {
      const size_t at = match.data() - text.data();
      from = at + std::max<size_t>(match.size(), 1);
      if (match.empty()) continue;
      const bool drops_piece = at == start && shortest > 0;
      if (!drops_piece && std::ssize(parts) == most) break;
      add(finds ? match : text.substr(start, at - start));
      start = from;
    }
    if (!finds && !text.empty()) add(text.substr(start));
    return parts;
  }

  Pattern pattern;
  bool finds;
  int64_t most;
  int64_t shortest;
};

absl::StatusOr<Kernel> PrepareSplit(const Node& node) {
  const Attributes& attrs = node.attrs();
  ABSL_ASSIGN_OR_RETURN(const Pattern pattern, PatternOf(node));
  const Splitter splitter = {pattern, attrs.GetBool("finds"),
                             attrs.GetInt("most", -1),
                             attrs.GetInt("shortest")};
  return Kernel{[splitter, size = node.input().size(),
                 width = attrs.GetInt("width")](const KernelArgs& args) {
    for (int64_t i = 0; i < size; ++i) {
      const std::vector<Text> parts =
          splitter.Split(TextOf(args.in<StringElement>()[i]));
      args.out<int64_t>(1)[i] = std::ssize(parts);
      for (int64_t j = 0; j < width; ++j) {
        args.out<StringElement>()[(i * width) + j] =
            j < std::ssize(parts) ? KeepString(std::string(parts[j])) : nullptr;
      }
    }
    return absl::OkStatus();
  }};
}

}  // namespace

void AddPrimitives(Registry& registry) {
  const auto add = [&](op::Key key, int inputs, const char* attributes,
                       absl::StatusOr<Kernel> (*prepare)(const Node&)) {
    registry.AddOp({.key = std::string(key),
                    .inputs = {inputs},
                    .attributes = attributes,
                    .infer = Infer,
                    .takes_strings = true,
                    .effort = Effort::kFewPasses});
    registry.AddKernel({host::kReferenceBackend, std::string(key),
                        [prepare](const Node& node, const KernelContext&) {
                          return prepare(node);
                        }});
  };
  add(kEqual, 2, "", PrepareEqual);
  add(kConcat, 2, "", PrepareConcat);
  add(kChangeCase, 1, "upper:int?", PrepareChangeCase);
  add(kMatches, 1, "pattern:string", PrepareMatches);
  add(kSplit, 1, "pattern:string width:int most:int? finds:int? shortest:int?",
      PrepareSplit);
}

}  // namespace benday::onnx_ops::strings
