#include <algorithm>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "core/ir/builder.h"
#include "core/ir/internal/compile_budget.h"
#include "core/ir/text.h"
#include "core/ir/verifier.h"
#include "core/plugin/registry.h"

namespace benday {
namespace {

constexpr int kMaxNesting = 32;

// Reads words, strings and punctuation. It keeps its first error, after which
// it seems to be at the end of the text, so that every loop stops.
class Scanner {
 public:
  explicit Scanner(std::string_view text) : text_(text) {}

  bool ok() const { return status_.ok(); }
  const absl::Status& status() const { return status_; }

  void Fail(const absl::Status& error) {
    if (error.ok() || !ok()) return;
    const int64_t line = 1 + std::ranges::count(text_.substr(0, at_), '\n');
    status_ = InContext(absl::StrCat("line ", line), error);
    at_ = text_.size();
  }

  void FailExpecting(std::string_view what) {
    Peek();
    const std::string_view rest = text_.substr(at_, 20);
    Fail(Invalid("expected ", what, " at '", rest.substr(0, rest.find('\n')),
                 "'"));
  }

  // The next character that is no space or comment, or 0 at the end.
  char Peek() {
    while (at_ < text_.size() && (text_[at_] == ' ' || text_[at_] == '\t' ||
                                  text_[at_] == '\r' || text_[at_] == '#')) {
      at_ = text_[at_] == '#' ? std::min(text_.find('\n', at_), text_.size())
                              : at_ + 1;
    }
    return at_ < text_.size() ? text_[at_] : '\0';
  }

  bool Accept(char c) {
    if (Peek() != c) return false;
    ++at_;
    return true;
  }

  void Expect(char c) {
    if (!Accept(c)) FailExpecting(absl::StrCat("'", std::string(1, c), "'"));
  }

  void SkipLines() {
    while (Accept('\n')) {
    }
  }

  // A name or a number; empty if none is next.
  std::string_view PeekWord() {
    Peek();
    size_t end = at_;
    while (end < text_.size() &&
           (absl::ascii_isalnum(text_[end]) ||
            std::string_view("_./%+-").find(text_[end]) != std::string::npos)) {
      ++end;
    }
    return text_.substr(at_, end - at_);
  }

  bool AcceptWord(std::string_view word) {
    if (PeekWord() != word) return false;
    at_ += word.size();
    return true;
  }

  // Whether the next word is directly followed by `c`.
  bool WordIsFollowedBy(char c) {
    const size_t size = PeekWord().size();
    return text_.substr(at_ + size).starts_with(c);
  }

  // A word, or a quoted string.
  std::string Text() {
    if (!Accept('"')) {
      const std::string_view word = PeekWord();
      at_ += word.size();
      if (word.empty()) FailExpecting("a name");
      return std::string(word);
    }
    size_t end = at_;
    while (end < text_.size() && text_[end] != '"') {
      end += text_[end] == '\\' ? 2 : 1;
    }
    std::string result;
    if (end >= text_.size() ||
        !absl::CUnescape(text_.substr(at_, end - at_), &result)) {
      Fail(Invalid("a string is malformed"));
      return "";
    }
    at_ = end + 1;
    return result;
  }

  int64_t Int() {
    int64_t number = 0;
    if (!absl::SimpleAtoi(PeekWord(), &number)) FailExpecting("an integer");
    at_ += PeekWord().size();
    return number;
  }

  double Float() {
    double number = 0;
    if (!absl::SimpleAtod(PeekWord(), &number)) FailExpecting("a number");
    at_ += PeekWord().size();
    return number;
  }

  // Calls `item` for each entry of a list that may span lines.
  void List(char open, char close, const std::function<void()>& item) {
    Expect(open);
    SkipLines();
    if (Accept(close)) return;
    do {
      SkipLines();
      item();
      SkipLines();
    } while (Accept(','));
    Expect(close);
  }

  template <typename T>
  std::vector<T> ListOf(T (Scanner::*item)(), char open = '[',
                        char close = ']') {
    std::vector<T> items;
    List(open, close, [&] { items.push_back((this->*item)()); });
    return items;
  }

 private:
  std::string_view text_;
  size_t at_ = 0;
  absl::Status status_;
};

TensorType ParseType(Scanner& in) {
  const std::optional<DType> dtype = DTypeFromName(in.PeekWord());
  if (!dtype) {
    in.FailExpecting("a type such as f32[2,3]");
    return {};
  }
  in.Text();
  TensorType type = {*dtype, in.ListOf(&Scanner::Int)};
  if (in.Accept('@')) {
    if (!in.AcceptWord("streaming")) in.FailExpecting("'streaming'");
    type.space = MemorySpace::kStreaming;
  }
  in.Fail(type.Validate());
  return in.ok() ? type : TensorType();
}

Tensor ParseTensor(Scanner& in) {
  const TensorType type = ParseType(in);
  if (type.dtype == DType::kString) {
    std::vector<std::string> texts = in.ListOf(&Scanner::Text, '{', '}');
    if (std::ssize(texts) == type.size()) {
      return Tensor::OfStrings(type.shape, std::move(texts));
    }
    in.Fail(Invalid(type.ToString(), " is given ", texts.size(), " values"));
    return {};
  }
  const auto flat = []<typename T>(const std::vector<T>& elements) {
    return Tensor::Of<T>({std::ssize(elements)}, elements);
  };
  const Tensor elements = IsFloat(type.dtype) || IsStorageOnly(type.dtype)
                              ? flat(in.ListOf(&Scanner::Float, '{', '}'))
                              : flat(in.ListOf(&Scanner::Int, '{', '}'));
  if (elements.size() != type.size()) {
    in.Fail(Invalid(type.ToString(), " is given ", elements.size(), " values"));
    return {};
  }
  return elements.Reshaped(type.shape).Cast(type.dtype).value_or(Tensor());
}

Attribute ParseAttribute(Scanner& in, AttributeKind kind) {
  switch (kind) {
    case AttributeKind::kInt:
      return in.Int();
    case AttributeKind::kFloat:
      return in.Float();
    case AttributeKind::kString:
      return in.Text();
    case AttributeKind::kInts:
      return in.ListOf(&Scanner::Int);
    case AttributeKind::kFloats:
      return in.ListOf(&Scanner::Float);
    case AttributeKind::kStrings:
      return in.ListOf(&Scanner::Text);
    case AttributeKind::kTensor:
      return ParseTensor(in);
    case AttributeKind::kGraph:
      break;
  }
  in.Fail(Unsupported("a model's subgraph has no text form"));
  return {};
}

Origin ParseOrigin(Scanner& in) {
  Origin origin;
  if (!in.Accept('{')) return origin;
  const std::map<std::string, int*> numbers = {
      {"device", &origin.placement.device},
      {"period", &origin.placement.period}};
  while (in.ok() && !in.Accept('}')) {
    const std::string field = in.Text();
    if (const auto* role = std::ranges::find(kRoleNames, field);
        role != std::end(kRoleNames)) {
      origin.role = static_cast<Role>(role - kRoleNames);
      continue;
    }
    in.Expect('=');
    if (field == "source") {
      origin.source = in.Text();
    } else if (numbers.contains(field)) {
      *numbers.at(field) = static_cast<int>(in.Int());
    } else {
      in.Fail(Invalid("an origin has no field '", field, "'"));
    }
  }
  return origin;
}

VariableInfo ParseVariable(Scanner& in) {
  VariableInfo info;
  if (!in.Accept('{')) return info;
  while (in.ok() && !in.Accept('}')) {
    const std::string field = in.Text();
    if (const auto* kind = std::ranges::find(kVariableKindNames, field);
        kind != std::end(kVariableKindNames)) {
      info.kind = static_cast<VariableKind>(kind - kVariableKindNames);
      continue;
    }
    in.Expect('=');
    if (field == "of") {
      info.of = in.Text();
    } else if (field == "pieces") {
      info.pieces = static_cast<int>(in.Int());
    } else if (field == "form") {
      info.form = in.AcceptWord("_") ? std::nullopt : std::optional(in.Text());
    } else {
      in.Fail(Invalid("a variable has no field '", field, "'"));
    }
  }
  return info;
}

// Macros expand under the limits of an import, with no model to ask.
class TextContext : public ImportContext, public CompileBudget {
 public:
  absl::StatusOr<Tensor> Specialize(Value input) override {
    return absl::FailedPreconditionError(
        absl::StrCat("it depends on the values of '", input.name(), "'"));
  }
  bool CanMeasure() const override { return false; }
  absl::StatusOr<Tensor> Measure(Value /*value*/,
                                 const Values& /*kept*/) override {
    return Internal("text has no data");
  }
  Value Variable(std::string_view /*name*/) override { return {}; }
  void Assign(Value /*variable*/, Value /*value*/) override {}
  int replicas() const override { return 1; }
  Values Inline(Builder& b, const ModelGraph& /*graph*/,
                const Values& /*arguments*/) override {
    return b.Fail("subgraphs need a model");
  }
};

class GraphParser {
 public:
  GraphParser(const Registry& registry, ImportContext* context, Scanner& in,
              Graph& graph, int depth)
      : in_(in),
        graph_(graph),
        builder_(registry, graph, context),
        depth_(depth) {}

  void Parse() {
    if (depth_ > kMaxNesting) in_.Fail(Invalid("regions nest too deeply"));
    if (!in_.AcceptWord("graph")) in_.FailExpecting("'graph'");
    in_.List('(', ')', [&] { ParseParameter(); });
    in_.Expect('{');
    for (in_.SkipLines(); in_.ok() && !in_.AcceptWord("return");
         in_.SkipLines()) {
      ParseNode();
    }
    if (in_.Peek() != '\n' && in_.Peek() != '}') {
      do {
        in_.SkipLines();
        ParseResult();
      } while (in_.Accept(','));
    }
    in_.SkipLines();
    in_.Expect('}');
  }

 private:
  void Define(const std::string& name, Value value) {
    if (!values_.emplace(name, value).second) {
      in_.Fail(Invalid("'", name, "' is defined twice"));
    }
  }

  void ParseParameter() {
    const bool is_variable = in_.AcceptWord("variable");
    const std::string name = in_.Text();
    in_.Expect(':');
    const Value parameter = graph_.AddParameter(name, ParseType(in_));
    if (is_variable) graph_.SetVariable(parameter, ParseVariable(in_));
    Define(name, parameter);
  }

  Value ParseOperand() {
    if (in_.AcceptWord("_")) return {};
    if (in_.WordIsFollowedBy('[')) return builder_.Constant(ParseTensor(in_));
    const std::string name = in_.Text();
    const auto found = values_.find(name);
    if (found != values_.end()) return found->second;
    in_.Fail(Invalid("'", name, "' is not defined"));
    return {};
  }

  void ParseResult() {
    Result result = {.value = ParseOperand()};
    if (in_.AcceptWord("as")) result.name = in_.Text();
    if (in_.AcceptWord("into")) result.tied_to = ParseOperand();
    if (!result.value) in_.Fail(Invalid("a result is missing"));
    if (in_.ok()) graph_.AddResult(std::move(result));
  }

  void ParseNode() {
    std::vector<std::string> names = {in_.Text()};
    while (in_.Accept(',')) names.push_back(in_.Text());
    in_.Expect('=');
    const std::string op = in_.Text();
    const OpDef* def = builder_.registry().FindOp(op);
    if (def == nullptr) {
      in_.Fail(Unsupported("no plugin defines the op '", op, "'"));
      return;
    }
    Values inputs;
    in_.List('(', ')', [&] { inputs.push_back(ParseOperand()); });
    Attributes attrs = ParseAttributes(*def);
    std::vector<Region> regions;
    while (in_.PeekWord() == "graph") {
      regions.push_back(std::make_shared<Graph>());
      GraphParser(builder_.registry(), builder_.context(), in_, *regions.back(),
                  depth_ + 1)
          .Parse();
    }
    Types types;
    if (in_.Accept(':')) {
      do {
        types.push_back(ParseType(in_));
      } while (in_.Accept(','));
    }
    builder_.set_origin(ParseOrigin(in_));
    if (!in_.ok()) return;

    const int64_t count = std::ssize(names);
    if (attrs.GetInt(kOutputCountAttribute, count) != count) {
      in_.Fail(Invalid(kOutputCountAttribute, " must be the number of names"));
      return;
    }
    if (def->is_macro()) attrs.Set(kOutputCountAttribute, count);
    const Values outputs = builder_.EmitAll(
        op, std::move(inputs), std::move(attrs), std::move(regions));
    in_.Fail(builder_.status());
    DefineOutputs(names, types, outputs);
  }

  Attributes ParseAttributes(const OpDef& def) {
    Attributes attrs;
    while (in_.WordIsFollowedBy('=')) {
      const std::string name = in_.Text();
      in_.Expect('=');
      if (const std::optional<AttributeKind> kind = DeclaredKind(def, name)) {
        attrs.Set(name, ParseAttribute(in_, *kind));
      } else {
        in_.Fail(Invalid(def.key, " has no attribute '", name, "'"));
      }
    }
    return attrs;
  }

  void DefineOutputs(const std::vector<std::string>& names, const Types& types,
                     const Values& outputs) {
    for (size_t i = 0; i < names.size(); ++i) {
      const Value output = outputs.Get(i);
      if (!output) in_.Fail(Invalid("there is no output for '", names[i], "'"));
      if (i < types.size() && types[i] != output.type()) {
        in_.Fail(Invalid("'", names[i], "' is ", output.type().ToString(),
                         ", not ", types[i].ToString()));
      }
      Define(names[i], output);
    }
  }

  Scanner& in_;
  Graph& graph_;
  Builder builder_;
  int depth_;
  std::map<std::string, Value> values_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Graph>> ParseGraph(const Registry& registry,
                                                  std::string_view text) {
  auto graph = std::make_unique<Graph>();
  Scanner in(text);
  in.SkipLines();
  TextContext context;
  GraphParser(registry, &context, in, *graph, 0).Parse();
  in.SkipLines();
  if (in.Peek() != '\0') in.FailExpecting("the end of the text");
  ABSL_RETURN_IF_ERROR(in.status());
  ABSL_RETURN_IF_ERROR(Verify(*graph));
  return graph;
}

}  // namespace benday
