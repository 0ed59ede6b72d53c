#include <memory>
#include <string>
#include <utility>

#include "core/ir/alias_analysis.h"
#include "core/ir/builder.h"
#include "core/ir/rewrite.h"
#include "core/ir/text.h"
#include "core/ir/verifier.h"
#include "core/testing/testing.h"

namespace benday {
namespace {

TEST(TextTest, PrintsWhatItParses) {
  const std::string text =
      R"(graph(x: f32[2,3], variable "w 1": f32[3], c: bool[]) {
  %0 = mul(x, "w 1") : f32[2,3] {source="Mul 'a'" device=1 backward}
  %1 = transpose(%0) perm=[1,0] : f32[3,2]
  %2 = branch(c, "w 1") graph(p: f32[3]) {
    %0 = neg(p) : f32[3]
    return %0
  } graph(p: f32[3]) {
    return f32[3]{0.1,-inf,3e+38}
  } : f32[3]
  return %1 as "out", %2 into "w 1"
}
)";
  EXPECT_EQ(PrintGraph(*Parse(text)), text);
}

TEST(TextTest, NamesTheFaultAndItsLine) {
  for (const auto& [line, message] :
       {std::pair{"y = frobnicate(x)", "no plugin defines the op 'frobnicate'"},
        {"y = neg(z)", "'z' is not defined"},
        {"x = neg(x)", "'x' is defined twice"},
        {"y = neg(x, x)", "it takes 1 inputs, not 2"},
        {"y = neg(x) axis=1", "no attribute 'axis'"},
        {"y = transpose(x)", "attribute 'perm' is missing"},
        {"y = neg(x) : f32[3]", "'y' is f32[2], not f32[3]"},
        {"y = add(x, f32[3]{1,2,3})", "do not broadcast"},
        {"y = add(x, f32[2]{1})", "is given 1 values"}}) {
    const auto graph =
        ParseGraph(TestRegistry(),
                   absl::StrCat("graph(x: f32[2]) {\n", line, "\nreturn x}"));
    EXPECT_TRUE(FailsWith(graph, message)) << line;
    EXPECT_TRUE(FailsWith(graph, "line ")) << line;
  }
}

TEST(TextTest, RefusesEveryTruncation) {
  const std::string text = R"(graph(x: f32[2]) {
    y = call(x) graph(p: f32[2]) { q = add(p, f32[]{1}) return q }
    return y as "y" })";
  ASSERT_TRUE(IsOk(ParseGraph(TestRegistry(), text)));
  for (size_t size = 0; size < text.size(); ++size) {
    EXPECT_FALSE(ParseGraph(TestRegistry(), text.substr(0, size)).ok()) << size;
  }
}

constexpr char kChain[] = R"(graph(x: f32[2], variable w: f32[3]) {
  a = neg(x)
  b = exp(a)
  return b })";

TEST(VerifierTest, RefusesAUseBeforeItsDefinition) {
  const auto graph = Parse(kChain);
  graph->Reorder({graph->last_node(), graph->first_node()});
  EXPECT_TRUE(FailsWith(Verify(*graph), "not defined before"));
}

TEST(VerifierTest, RefusesOutputTypesThatNoLongerFollow) {
  const auto graph = Parse(kChain);
  graph->SetInput(graph->first_node(), 0, graph->FindParameter("w"));
  EXPECT_TRUE(FailsWith(Verify(*graph), "types that its inputs imply"));
}

TEST(VerifierTest, RefusesATieOfAnotherType) {
  const auto graph = Parse(kChain);
  graph->AddResult({.value = graph->FindParameter("x"),
                    .tied_to = graph->FindParameter("w")});
  EXPECT_TRUE(FailsWith(Verify(*graph), "takes a result of f32[2]"));
}

TEST(BuilderTest, KeepsItsFirstError) {
  Graph graph;
  Builder b(TestRegistry(), graph);
  b.set_origin({.source = "Add 'first'"});
  const Value x = graph.AddParameter("x", {DType::kF32, {2}});
  const Value y = graph.AddParameter("y", {DType::kI64, {2}});
  EXPECT_FALSE(b.Emit("exp", {b.Emit("add", {x, y})}));
  EXPECT_FALSE(b.Emit("absent", {x}));
  EXPECT_TRUE(FailsWith(b.status(), "Add 'first': add: its operands are"));
  EXPECT_EQ(graph.first_node(), nullptr);
}

TEST(BuilderTest, CapturesOuterValuesOnce) {
  Graph graph;
  Builder b(TestRegistry(), graph);
  const Value x = graph.AddParameter("x", {DType::kF32, {2}});
  const Builder::Closure closure =
      b.BuildRegion({x.type()}, [&](Builder& inner, const Values& own) {
        return inner.Emit("mul", {inner.Emit("add", {own[0], x}), x});
      });
  EXPECT_EQ(closure.captures, Values{x});
  EXPECT_EQ(closure.region->parameters().size(), 2);
  EXPECT_TRUE(IsOk(Verify(*closure.region)));
}

TEST(BuilderTest, SharesScalarsWhereverTheyAreEmitted) {
  const auto graph = Parse(R"(graph(rate: f32[], x: f32[2]) {
    y = exp(x)
    return y })");
  const Value rate = graph->parameters()[0];
  const Value x = graph->parameters()[1];
  Node* exp = graph->first_node();
  Builder b(TestRegistry(), *graph);
  b.ShareScalars();
  const auto formula = [&] {
    return b.Emit("mul", {b.Emit("exp", {rate}), rate});
  };
  const Value at_end = formula();
  b.InsertBefore(exp);
  EXPECT_EQ(formula(), at_end);
  b.Emit("mul", {x, formula()});
  EXPECT_NE(b.Emit("exp", {x}), b.Emit("exp", {x}));
  b.set_origin({.placement = {.device = 1}});
  EXPECT_NE(formula(), at_end);
  EXPECT_TRUE(IsOk(b.status()));
  EXPECT_TRUE(IsOk(Verify(*graph)));
}

TEST(BuilderTest, EvaluatesOnlyWhatConstantsDecide) {
  const auto graph = Parse(R"(graph(variable w: i64[3]) {
    i = iota() size=3
    known = mul(i, i)
    unknown = add(i, w)
    return known, unknown })");
  Builder b(TestRegistry(), *graph);
  EXPECT_EQ(b.Evaluate(graph->results()[0].value, "a shape"),
            Tensor::Of<int64_t>({3}, {0, 1, 4}));
  EXPECT_FALSE(b.Evaluate(graph->results()[1].value, "a shape"));
  EXPECT_TRUE(FailsWith(b.status(), "a shape must be known at compile time"));
}

TEST(GraphTest, CompactingKeepsAllThatIsNotErased) {
  const auto graph =
      Parse(R"(graph(x: f32[2], unread: i64[], variable w: f32[2]) {
    a = add(x, f32[]{7}) b = exp(a) c = neg(b)
    y = mul(x, f32[]{2})
    z = add(y, w)
    return y as "y", z into w })");
  graph->EraseUnused();
  const std::string before = PrintGraph(*graph);
  graph->Compact();
  EXPECT_EQ(PrintGraph(*graph), before);
  EXPECT_TRUE(IsOk(Verify(*graph)));
  EXPECT_EQ(graph->node_count(), 2);
  EXPECT_EQ(graph->value_count(), 6);
  EXPECT_EQ(graph->FindParameter("w"), graph->results()[1].tied_to);
  const Value two = graph->nodes()[0]->input(1);
  EXPECT_EQ(graph->AddConstant(*two.constant()), two);
}

TEST(RewriteTest, ReportsRulesThatNeverSettle) {
  const RewriteRule again = {"neg", [](Builder& b, const Node& node) {
                               return b.Clone(node, node.inputs());
                             }};
  EXPECT_TRUE(FailsWith(Rewrite(TestRegistry(), *Parse(kChain), {again}),
                        "keep rewriting 'neg'"));
}

TEST(RewriteTest, RefusesAReplacementOfAnotherType) {
  const RewriteRule wrong = {"neg", [](Builder& b, const Node&) -> Values {
                               return b.graph().FindParameter("w");
                             }};
  EXPECT_TRUE(FailsWith(Rewrite(TestRegistry(), *Parse(kChain), {wrong}),
                        "which is f32[2], with f32[3]"));
}

TEST(AliasAnalysisTest, AViewKeepsItsRootAlive) {
  const auto graph = Parse(R"(graph(x: f32[2,3]) {
    a = neg(x)
    row = slice(a) starts=[1,0] sizes=[1,3] steps=[1,1]
    column = slice(a) starts=[0,1] sizes=[2,1] steps=[1,1]
    b = exp(a)
    c = add(b, row)
    return c, column })");
  const AliasAnalysis aliases(*graph);
  const auto output = [&](int at) { return graph->nodes()[at]->output(); };
  EXPECT_EQ(aliases.Root(output(1)), output(0));
  EXPECT_EQ(aliases.Offset(output(1)), 12);
  EXPECT_EQ(aliases.Root(output(2)), output(2));
  EXPECT_EQ(aliases.LastUse(output(0)), 4);
  EXPECT_FALSE(aliases.CanOverwrite(output(3), output(0)));  // Read later.
  EXPECT_FALSE(aliases.CanOverwrite(output(4), output(0)));  // Broadcast.
  EXPECT_TRUE(aliases.CanOverwrite(output(4), output(3)));
}

}  // namespace
}  // namespace benday
