// Holds the gradient of every op of the IR against central differences.

#include <set>
#include <string>
#include <vector>

#include "core/testing/testing.h"

namespace benday {
namespace {

// Parameters, and nodes of which the last gives `y`. Floats are in [-1, 1).
struct Case {
  std::string parameters;
  std::string nodes;

  std::string Text() const {
    return absl::StrCat("graph(", parameters, ") {\n", nodes, "\nreturn y }");
  }
};

void AddElementwiseCases(std::vector<Case>& cases) {
  const std::string x = "x: f64[2,3]";
  const std::string positive = "p = add(x, f64[]{1.5})\n";
  for (const char* op :
       {"neg", "abs", "sign", "exp", "expm1", "tanh", "sigmoid", "erf", "sin",
        "cos", "floor", "round", "relu", "gelu", "silu"}) {
    cases.push_back({x, absl::StrCat("y = ", op, "(x)")});
  }
  for (const char* op : {"log", "log1p", "sqrt"}) {
    cases.push_back({x, absl::StrCat(positive, "y = ", op, "(p)")});
  }
  const std::string pair = "x: f64[2,1,3], z: f64[4,1]";
  for (const char* op :
       {"add", "sub", "mul", "div", "rem", "max", "min", "atan2"}) {
    cases.push_back({pair, absl::StrCat("y = ", op, "(x, z)")});
  }
  cases.insert(
      cases.end(),
      {{pair, positive + "y = pow(p, z)"},
       {x, "y = pow(x, f64[3]{0,1,4})"},
       {x, "y = max(x, x)"},
       {x, "y = gelu(x) tanh=1"},
       {x, R"(y = cast(x) to="f64")"},
       {x, "y = dropout(x, i64[]{3}) ratio=0.4 stream=1"},
       {"x: f64[2,3]",
        "y = dropout_rows(x, i64[]{3}, i64[2]{4,1}) of=5 ratio=0.4 stream=1"},
       {"x: f64[3,2]", "y = move_rows(x, i64[2]{2,0}, i64[3]{1,2,0})"},
       {pair, "c = less(x, z) y = select(c, x, z)"}});
}

void AddMovementCases(std::vector<Case>& cases) {
  const std::string x = "x: f64[2,3,4]";
  cases.insert(
      cases.end(),
      {{x, "y = reshape(x) shape=[4,6]"},
       {x, "s = store(x) y = load(s)"},
       {x, "c = copy(x) y = mark(c)"},
       {x, "y = all_reduce(x) replicas=1"},
       {x, "y = reduce_scatter(x) replicas=1"},
       {x + ", z: f64[1,2,4]", "y = update_slice(x, z) starts=[1,1,0]"},
       {x, "y = transpose(x) perm=[1,2,0]"},
       {"x: f64[3,1]", "y = broadcast(x) shape=[2,3,4]"},
       {x, "y = slice(x) starts=[1,2,0] sizes=[1,3,2] steps=[1,-1,3]"},
       {x, "y = unslice(x) starts=[1,2,0] shape=[3,3,8] steps=[1,-1,2]"},
       {x + ", z: f64[2,1,4]", "y = concat(x, z, x) axis=1"},
       {x, "y = gather(x, i64[2,2]{2,-1,0,7}) axis=1"},
       {x, R"(y = check_finite(x) what="x")"}});
  for (const char* combine : {"add", "assign", "mul", "max", "min"}) {
    cases.push_back({x + ", u: f64[2,4,4]",
                     absl::StrCat("y = scatter(x, i64[4]{2,-1,0,7}, u) axis=1 ",
                                  "combine=\"", combine, "\"")});
  }
}

void AddReductionCases(std::vector<Case>& cases) {
  for (const char* op : {"sum", "prod", "max", "min"}) {
    for (const char* axes : {"[1]", "[0,2]"}) {
      cases.push_back({"x: f64[2,3,4]",
                       absl::StrCat("y = reduce_", op, "(x) axes=", axes)});
    }
  }
  cases.insert(
      cases.end(),
      {{"x: f64[2,3]",
        "z = sub(x, f64[3]{0,1,2}) m = mul(z, f64[2,3]{0,1,1,0,0,1}) "
        "y = reduce_prod(m) axes=[1]"},
       {"a: f64[5,2,3], b: f64[3,4]", "y = matmul(a, b)"},
       {"a: f64[5,2,3], b: f64[4,3]", "y = matmul(a, b) transpose_b=1"},
       {"a: f64[5,3,2], b: f64[3,4]", "y = matmul(a, b) transpose_a=1"},
       {"a: f64[2,3], b: f64[3,4]",
        R"(y = sliced_matmul(a, b) cut="n" slices=2)"},
       {"a: f64[2,1,3,2], b: f64[3,4,3]",
        "y = matmul(a, b) transpose_a=1 transpose_b=1"}});
}

void AddConvolutionCases(std::vector<Case>& cases) {
  const std::string window =
      " strides=[2,1] dilations=[1,2] pads_before=[1,0] pads_after=[0,2] "
      "groups=2";
  const std::string x = "x: f64[2,4,4,3]";
  const std::string w = "w: f64[6,2,3,2]";
  const std::string dy = "dy: f64[2,6,2,3]";
  cases.push_back(
      {"x: f64[2,4,3,4], " + w, "y = conv(x, w) channels_last=1" + window});
  for (const char* layout : {"0", "1"}) {
    cases.push_back(
        {x, absl::StrCat(
                "y = max_pool(x) kernel=[3,2] strides=[2,1] dilations=[1,2] "
                "pads_before=[1,0] pads_after=[0,1] channels_last=",
                layout)});
  }
  cases.insert(
      cases.end(),
      {{x + ", " + w, "y = conv(x, w)" + window},
       {dy + ", " + w, "y = conv_input_grad(dy, w) shape=[2,4,4,3]" + window},
       {x + ", " + dy,
        "y = conv_filter_grad(x, dy) shape=[6,2,3,2]" + window}});
}

void AddCompositeCases(std::vector<Case>& cases) {
  const std::string heads =
      "q: f64[2,3,2,4], k: f64[2,5,2,4], v: f64[2,5,2,3], m: f64[2,1,3,5]";
  const std::string attend = "y = attention(q, k, v, m, i64[]{1}) scale=0.7";
  cases.insert(
      cases.end(),
      {{"x: f64[2,5]", "y = softmax(x)"},
       {"x: f64[2,5]", "y = log_softmax(x)"},
       {"x: f64[4,3]", "y = cross_entropy(x, i64[4]{2,-100,0,1})"},
       {"x: f64[2,3,4], s: f64[4], b: f64[4]",
        "y, mean, inverse = layer_norm(x, s, b) epsilon=0.01"},
       {heads, attend},
       {heads, attend + " ratio=0.3 stream=2 zero_masked_rows=1"},
       {heads, attend + " hides=1"},
       {heads, attend + " band=[0,1]"},
       {"q: f64[1,4,4,2], k: f64[1,4,2,2], v: f64[1,4,2,3], m: f64[1,1,3,4]",
        attend + " band=[-4,0]"},
       {"x: f64[2,3,4], s: f64[4]", "y = rms_norm(x, s) epsilon=0.01"},
       {"x: f64[2,3,4], c: f64[3,4], s: f64[3,4]", "y = rotary(x, c, s)"},
       {"x: f64[2,3,4], c: f64[4], s: f64[4]",
        "y = rotary(x, c, s) transposed=1"},
       {"x: f64[2,3], z: f64[3]", "y = gate(x, z)"},
       {"x: f64[2,3,2]",
        "y = blend(x, i64[2,2]{0,2,-1,9}, f64[2,2]{0.5,2,-1,3}) axis=1"},
       {"x: f64[5,2]",
        "y, slopes = linear_cross_entropy(x, f64[2,3]{1,-2,0.5,0.3,1,2}, "
        "i64[5]{2,-100,0,1,1}) rows=2"}});
}

void AddControlFlowCases(std::vector<Case>& cases) {
  const std::string pair = "x: f64[3], w: f64[3]";
  const std::string product = "graph(" + pair + ") { p = mul(x, w) return p }";
  const std::string sine = "graph(" + pair + ") { s = sin(x) return s }";
  const std::string body = "graph(i: i64[], " + pair + R"() {
    n = cast(i) to="f64"
    p = mul(x, w)
    q = add(p, n)
    s = sin(q)
    return s into x })";
  // The products are kept, and w's terms are summed after the loop; u's are
  // not.
  const std::string matrices = "x: f64[2,5], w: f64[5,5], u: f64[5,1]";
  const std::string recurrence = "graph(i: i64[], " + matrices + R"() {
    p = matmul(x, w) transpose_b=1
    s = sin(p)
    q = matmul(s, u)
    r = mul(s, q)
    return r into x })";
  for (const char* count : {"0", "1", "3"}) {
    cases.push_back({matrices, absl::StrCat("y = loop(x, w, u) count=", count,
                                            " ", recurrence)});
  }
  cases.insert(cases.end(),
               {{pair, "y = call(x, w) " + product},
                {pair, "y = branch(bool[]{1}, x, w) " + product + sine},
                {pair, "y = branch(bool[]{0}, x, w) " + product + sine},
                {pair, "y = loop(x, w) count=3 " + body},
                {pair, "y = loop(x, w) count=0 " + body}});
}

std::vector<Case> AllCases() {
  std::vector<Case> cases;
  AddElementwiseCases(cases);
  AddMovementCases(cases);
  AddReductionCases(cases);
  AddConvolutionCases(cases);
  AddCompositeCases(cases);
  AddControlFlowCases(cases);
  return cases;
}

TEST(GradientsTest, MatchCentralDifferences) {
  for (const Case& each : AllCases()) {
    EXPECT_TRUE(GradientsMatchDifferences(each.Text()));
  }
}

TEST(GradientsTest, StopAtStopGradient) {
  const Training training = {.loss = "loss", .groups = {{{"x"}}}};
  const auto results =
      RunIr(R"(graph(x: f64[]) {
    s = stop_gradient(x)
    y = mul(x, s)
    return y as "loss" })",
            {{"x", Tensor::Scalar(DType::kF64, 3)}}, {.training = &training});
  ASSERT_TRUE(IsOk(results));
  EXPECT_EQ(results->back().DoubleAt(0), 3);
}

TEST(GradientsTest, CoverEveryOpThatHasARule) {
  std::set<std::string> covered = {"stop_gradient"};
  for (const Case& each : AllCases()) {
    const auto graph = Parse(each.Text());
    for (const Node* node : graph->nodes()) covered.emplace(node->op());
  }
  for (const Registry::Entry& entry : TestRegistry().Entries()) {
    if (entry.kind != "op" || !TestRegistry().FindOp(entry.name)->gradient) {
      continue;
    }
    EXPECT_TRUE(covered.contains(entry.name)) << entry.name;
  }
}

TEST(GradientsTest, OnlyPrimitivesWithoutADerivativeLackARule) {
  const std::set<std::string> expected = {
      "and", "check_range", "equal", "iota", "less", "less_equal", "not", "or",
      "random", "shift_left", "shift_right", "top_indices", "window_argmax",
      "xor", "order_rows", "unpack_bits", "dequantize", "find", "nonzero",
      "suppress", "unique",
      // Strategies add these after the backward pass.
      "all_gather", "replica_index", "restore", "shard", "stage", "stash",
      "zeros", "agree", "finish_exchange", "start_exchange", "term"};
  std::set<std::string> actual;
  for (const Registry::Entry& entry : TestRegistry().Entries()) {
    if (entry.kind != "op") continue;
    const OpDef& def = *TestRegistry().FindOp(entry.name);
    if (!def.gradient && !def.decompose) actual.insert(entry.name);
  }
  EXPECT_EQ(actual, expected);
}

}  // namespace
}  // namespace benday
