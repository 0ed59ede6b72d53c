// ONNX's ops on text, and the tokenizer that scikit-learn's exports use.

#include "core/plugin/plugin.h"

#include <algorithm>
#include <cstdint>
#include <iterator>
#include <string>
#include <vector>

#include "absl/strings/str_join.h"
#include "ops/onnx/formulas.h"
#include "ops/strings/primitives.h"
#include "re2/re2.h"

namespace benday::onnx_ops::strings {
namespace {

// As wide as the most parts that a string has.
Values Split(OpBuilder b, Value x, Attributes attrs) {
  const Value counts = b.EmitAll(kSplit, x, attrs.Set("width", 0)).Get(1);
  const int64_t width =
      x.size() == 0 ? 0
                    : KnownInt(b, b.ReduceMax(counts, AllAxes(x.rank())),
                               "the number of parts");
  return b.EmitAll(kSplit, x, attrs.Set("width", width));
}

Values StringSplit(OpBuilder b, const Node& node) {
  const std::string delimiter = node.attrs().GetString("delimiter");
  Attributes attrs = {{"most", node.attrs().GetInt("maxsplit", -1)},
                      {"pattern", RE2::QuoteMeta(delimiter)}};
  if (delimiter.empty()) attrs.Set("pattern", R"(\s+)").Set("shortest", 1);
  return Split(b, node.input(), attrs);
}

Value Tokenizer(OpBuilder b, const Node& node) {
  const Attributes& attrs = node.attrs();
  RefuseFlags(b, node, {"mark"});
  const std::vector<std::string> separators = attrs.GetStrings("separators");
  const bool by_characters = separators == std::vector<std::string>{""};
  Require(b, separators.empty() == attrs.Has("tokenexp"),
          "needs either separators or tokenexp");
  std::string pattern = attrs.GetString("tokenexp", "(?s).");
  const bool finds = separators.empty() || by_characters;
  if (!finds)
    pattern = absl::StrCat("(?:", absl::StrJoin(separators, ")|(?:"), ")");
  const Values split =
      Split(b, node.input(),
            {{"pattern", pattern},
             {"finds", int64_t{finds}},
             {"shortest", std::max<int64_t>(attrs.GetInt("mincharnum"), 1)}});
  const Value tokens = split.Get(0);
  const Value counts =
      b.Reshape(split.Get(1), Join({node.input().shape(), {1}}));
  return b.Select(
      b.Less(b.Iota(tokens.dim(-1)), counts), tokens,
      b.Constant(Tensor::OfStrings({}, {attrs.GetString("pad_value")})));
}

// Case changes as Unicode has it for all languages, so no locale bears on it
// but those that have a dotless i.
Value StringNormalizer(OpBuilder b, const Node& node) {
  const Attributes& attrs = node.attrs();
  Value x = node.input();
  const int64_t last = x.rank() - 1;
  const std::string action =
      Choice(b, node, "case_change_action", {"NONE", "LOWER", "UPPER"});
  const std::string locale = attrs.GetString("locale");
  Require(b, !locale.starts_with("tr") && !locale.starts_with("az"),
          "the locale ", locale, " is not supported");
  Require(b,
          x.dtype() == DType::kString &&
              (last == 0 || (last == 1 && x.dim(0) == 1)),
          "needs one row of strings, not ", x.type().ToString());
  if (const std::vector<std::string> words = attrs.GetStrings("stopwords");
      !words.empty()) {
    const auto folded = [&](Value texts) {
      return attrs.GetBool("is_case_sensitive") ? texts
                                                : b.Emit(kChangeCase, texts);
    };
    const Value stops =
        folded(b.Constant(Tensor::OfStrings({std::ssize(words)}, words)));
    const Value stopped =
        b.ReduceMax(b.Emit(kEqual, {Along(b, folded(x), 0, 2), stops}), {1});
    x = b.Emit("onnx.Compress", {x, b.Reshape(b.Not(stopped), {x.size()})},
               {{"axis", last}});
  }
  if (x.size() == 0)
    return b.Full({DType::kString, WithDim(x.shape(), last, 1)}, 0);
  return action == "NONE"
             ? x
             : b.Emit(kChangeCase, x, {{"upper", int64_t{action == "UPPER"}}});
}

Value StringConcat(OpBuilder b, const Node& node) {
  return b.Emit(kConcat, node.inputs());
}

Value RegexFullMatch(OpBuilder b, const Node& node) {
  return b.Emit(kMatches, node.input(),
                {{"pattern", node.attrs().GetString("pattern")}});
}

void AddAll(Registry& registry) {
  AddPrimitives(registry);
  registry.AddOp({.key = "onnx.RegexFullMatch",
                  .attributes = "pattern:string?",
                  .decompose = RegexFullMatch});
  registry.AddOp(
      {.key = "onnx.StringConcat", .inputs = {2}, .decompose = StringConcat});
  registry.AddOp({.key = "onnx.StringNormalizer",
                  .attributes =
                      "case_change_action:string? is_case_sensitive:int? "
                      "locale:string? stopwords:strings?",
                  .decompose = StringNormalizer});
  registry.AddOp({.key = "onnx.StringSplit",
                  .attributes = "delimiter:string? maxsplit:int?",
                  .decompose = StringSplit});
  registry.AddOp({.key = "com.microsoft.Tokenizer",
                  .attributes = "mark:int mincharnum:int pad_value:string "
                                "separators:strings? tokenexp:string?",
                  .decompose = Tokenizer});
}

}  // namespace

}  // namespace benday::onnx_ops::strings

BENDAY_PLUGIN(registry) { benday::onnx_ops::strings::AddAll(registry); }
