// Holds every cpu kernel against the reference backend: on empty, odd and large
// shapes, on one and three threads, and on each instruction set that this
// machine has.

#include <cstdint>
#include <set>
#include <string>
#include <vector>

#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/substitute.h"
#include "core/testing/testing.h"
#include "hwy/targets.h"

namespace benday {
namespace {

// Each is the text of a graph.
using Cases = std::vector<std::string>;

std::string GraphOf(const std::string& parameters, const std::string& nodes,
                    const std::string& results = "y") {
  return absl::StrCat("graph(", parameters, ") {\n", nodes, "\nreturn ",
                      results, "}");
}

// A case for each of `sizes`, which stand for $0, $1 and so on.
void Expand(Cases& cases, const std::string& text,
            const std::vector<Ints>& sizes) {
  for (const Ints& each : sizes) {
    std::string& expanded = cases.emplace_back(text);
    for (size_t i = 0; i < each.size(); ++i) {
      absl::StrReplaceAll({{absl::StrCat("$", i), absl::StrCat(each[i])}},
                          &expanded);
    }
  }
}

// The last is enough work for threads.
std::vector<Ints> Matrices() {
  return {{0, 3}, {3, 0}, {1, 1}, {3, 7}, {5, 67}, {301, 1031}};
}

Cases Elementwise() {
  const std::string special =
      "f32[13]{0,-0,inf,-inf,nan,1e-30,-1e-30,0.5,-2.5,20,-20,100,-200}";
  const std::vector<Ints> small = {{0, 3}, {1, 1}, {3, 7}, {9, 67}};
  Cases cases;
  for (const char* op :
       {"neg", "abs", "sign", "exp", "expm1", "log", "log1p", "sqrt", "tanh",
        "sigmoid", "erf", "sin", "cos", "floor", "round", "relu", "gelu"}) {
    const std::string node = absl::StrCat("y = ", op, "(x)");
    Expand(cases, GraphOf("x: f32[$0,$1]", node), small);
    cases.push_back(GraphOf("", absl::StrCat("y = ", op, "(", special, ")")));
  }
  for (const char* op :
       {"add", "sub", "mul", "div", "rem", "pow", "atan2", "max", "min",
        "equal", "less", "less_equal", "relu_grad"}) {
    const std::string node = absl::StrCat("y = ", op, "(x, z)");
    Expand(cases, GraphOf("x: f32[$0,$1], z: f32[$1]", node), small);
    cases.push_back(GraphOf(
        "", absl::StrCat("x = reshape(", special, ") shape=[13,1] y = ", op,
                         "(x, ", special, ")")));
  }
  Expand(cases,
         GraphOf("x: f32[$0,$1], g: f32[$1], z: f32[$1]",
                 "p = mul(x, g) y = add(p, z)"),
         {{700, 3}, {2500, 67}, {9, 1031}});
  for (const char* op : {"and", "or", "xor"}) {
    Expand(cases,
           GraphOf("x: bool[$0,$1], z: bool[$0,1]",
                   absl::StrCat("n = not(x) y = ", op, "(n, z)")),
           small);
  }
  for (const char* node :
       {"y = gelu(x) tanh=1", "y = gelu_grad(x, z)",
        "y = gelu_grad(x, z) tanh=1", "c = less(x, z) y = select(c, x, z)",
        R"(y = cast(x) to="bool")", R"(h = cast(x) to="f16" y = mul(h, h))",
        R"(h = cast(x) to="bf16" y = add(h, h))",
        "a = mul(x, z) b = tanh(a) c = sub(b, x) y = mul(c, a)",
        "y = dropout(x, i64[]{5}) ratio=0.3 stream=2",
        R"(i = iota() size=$0 r = mul(i, i64[]{2})
           y = dropout_rows(x, i64[]{5}, r) of=999 ratio=0.3 stream=2 offset=7)",
        "y = random(i64[]{5}) stream=2 shape=[$0,$1]"}) {
    Expand(cases, GraphOf("x: f32[$0,$1], z: f32[$0,1]", node), Matrices());
  }
  return cases;
}

Cases Movement() {
  Cases cases;
  for (const char* type : {"f32", "f16", "i64", "bool"}) {
    for (const char* node :
         {"y = transpose(x) perm=[0,2,1]", "y = transpose(x) perm=[2,1,0]",
          "y = transpose(x) perm=[1,0,2]", "y = broadcast(x) shape=[2,2,$0,$1]",
          "y = slice(x) starts=[1,0,0] sizes=[2,$0,$1] steps=[-1,1,1]",
          "y = unslice(x) starts=[3,0,0] shape=[4,$0,$1] steps=[-2,1,1]",
          "y = concat(x, x) axis=2",
          "y = gather(x, i64[4]{2,-1,9999,0}) axis=1"}) {
      Expand(cases, GraphOf(absl::StrCat("x: ", type, "[2,$0,$1]"), node),
             Matrices());
    }
  }
  for (const char* combine : {"add", "assign", "mul", "max", "min"}) {
    Expand(cases,
           GraphOf("x: f32[2,3,$1], i: i64[$0], u: f32[2,$0,$1]",
                   absl::StrFormat("y = scatter(x, i, u) axis=1 combine=\"%s\"",
                                   combine)),
           Matrices());
  }
  return cases;
}

Cases Rows() {
  Cases cases;
  Expand(
      cases,
      GraphOf(
          "x: f32[$0,$1], s: f32[$1], dy: f32[$0,$1]",
          R"(y = rms_norm(x, s) epsilon=0.01 dx = rms_norm_grad(x, s, dy) epsilon=0.01
                    g = gate(x, s) dg, ds = gate_grad(x, s, dy))",
          "y, dx, g, dg, ds"),
      Matrices());
  Expand(
      cases,
      GraphOf("x: f32[2,$0,3,$1], c: f32[$0,1,$1], s: f32[$0,1,$1]",
              "y = rotary(x, c, s) z = rotary(y, c, s) transposed=1", "y, z"),
      {{0, 2}, {1, 2}, {5, 22}, {301, 64}});
  for (const char* op : {"sum", "max", "min"}) {
    for (const char* axes : {"[0]", "[1]", "[2]", "[0,2]", "[0,1,2]"}) {
      Expand(cases,
             GraphOf("x: f32[2,$0,$1]",
                     absl::StrCat("y = reduce_", op, "(x) axes=", axes)),
             Matrices());
    }
  }
  for (const char* axes : {"[0]", "[1]", "[0,1]"}) {
    Expand(cases,
           GraphOf("x: f32[$0,$1], z: f32[$0,$1]",
                   absl::StrCat("y = cpu.sum_of_products(x, z) axes=", axes)),
           Matrices());
  }
  Expand(cases,
         GraphOf(
             "x: f32[2,$0,$1], z: f32[2,$0,$1], m: f32[1,1,$1]",
             "n = neg(x) c, v = cpu.centre(n, m) s, p = cpu.channel_sums(c, z)",
             "c, v, s, p"),
         {{1, 2}, {5, 67}, {301, 1031}});
  const std::string parameters =
      "x: f32[$0,$1], dy: f32[$0,$1], g: f32[$1], l: i64[$0], d: f32[$0]";
  for (const char* node :
       {"y = softmax(x)", "y = log_softmax(x)", "y = softmax_grad(x, dy)",
        "y = cross_entropy(x, l)", "y = cross_entropy_grad(x, l, d)"}) {
    Expand(cases, GraphOf(parameters, node), Matrices());
  }
  Expand(cases,
         GraphOf(parameters, R"(y, m, i = layer_norm(x, g, g) epsilon=0.01
      dx, dg, db = layer_norm_grad(x, g, m, i, dy))",
                 "y, m, i, dx, dg, db"),
         Matrices());
  return cases;
}

Cases Products() {
  const std::vector<Ints> sizes = {
      {0, 3, 2},       {3, 0, 2},       {3, 2, 0},      {1, 1, 1},
      {7, 5, 19},      {1, 300, 129},   {131, 33, 1},   {32, 64, 128},
      {53, 517, 70},   {139, 141, 290}, {1039, 130, 9}, {100, 90, 130},
      {50, 1100, 160}, {800, 30, 32},   {110, 700, 75}, {7, 301, 203},
      {16, 1030, 320}, {3, 900, 37}};
  Cases cases;
  for (const bool ta : {false, true}) {
    for (const bool tb : {false, true}) {
      const std::string operands =
          absl::StrCat("a: f32[", ta ? "$1,$0" : "$0,$1", "], b: f32[",
                       tb ? "$2,$1" : "$1,$2", "]");
      const std::string flags =
          absl::StrFormat(" transpose_a=%d transpose_b=%d", ta, tb);
      Expand(cases, GraphOf(operands, "y = matmul(a, b)" + flags), sizes);
      Expand(cases,
             GraphOf(operands + ", row: f32[$2], c: f32[$0,$2]",
                     "e = exp(c) p = matmul(a, b)" + flags +
                         " q = add(p, row) y = add(e, q)"),
             sizes);
    }
  }
  for (const char* operands :
       {"a: f32[3,$0,$1], b: f32[$1,$2]", "a: f32[2,1,$0,$1], b: f32[3,$1,$2]",
        "a: f32[$0,$1], b: f32[5,$1,$2]"}) {
    Expand(cases, GraphOf(operands, "y = matmul(a, b)"),
           {{0, 2, 2}, {7, 5, 19}, {70, 65, 67}});
  }
  // Small integers, whose sums are exact in any order.
  for (const char* type : {"f16", "bf16"}) {
    Expand(cases,
           GraphOf("i: i32[$0,$1], j: i32[$1,$2]",
                   absl::StrFormat(R"(a = cast(i) to="%s" b = cast(j) to="%s"
                                             y = matmul(a, b))",
                                   type, type)),
           {{3, 0, 2}, {7, 45, 19}});
  }
  return cases;
}

Cases Attention() {
  Cases cases;
  for (const auto& [mask, attributes] :
       {std::pair{"[1,1,1,1]", ""},
        {"[2,1,1,$1]", "ratio=0.2 stream=1"},
        {"[1,3,$0,$1]", ""},
        {"[2,1,$0,$1]", "hides=1"},
        {"[2,1,$0,1]", "hides=1"},
        {"[2,3,$0,1]", "zero_masked_rows=1"}}) {
    Expand(
        cases,
        GraphOf(absl::StrCat(
                    "q: f32[2,$0,3,$2], k: f32[2,$1,3,$2], v: f32[2,$1,3,$3], "
                    "dy: f32[2,$0,3,$3], raw: f32",
                    mask),
                absl::StrFormat(R"(hide = less(raw, f32[]{-0.8})
                       m = select(hide, f32[]{-inf}, raw)
                       y = attention(q, k, v, m, i64[]{3}) scale=0.4 %s
                       dq, dk, dv = attention_grad(q, k, v, m, i64[]{3}, dy) scale=0.4 %s)",
                                attributes, attributes),
                "y, dq, dk, dv"),
        {{0, 3, 2, 2},
         {3, 0, 2, 2},
         {1, 1, 1, 1},
         {1, 37, 16, 16},
         {13, 21, 5, 9},
         {101, 701, 3, 2}});
  }
  // Shared heads, and bands whose outside is hidden for all queries or for
  // some.
  for (const char* outside : {"-inf", "-30000", "-1"}) {
    for (const char* attributes :
         {"zero_masked_rows=1",
          "zero_masked_rows=1 hides=1 trims=1 ratio=0.2"}) {
      Expand(cases,
             GraphOf("q: f32[2,$0,4,5], k: f32[2,$1,2,5], v: f32[2,$1,2,9], "
                     "dy: f32[2,$0,4,9]",
                     absl::StrFormat(R"(j = iota() size=$1
        first = less(j, i64[2,1,1,1]{0,$4}) last = less(i64[2,1,1,1]{$5,999}, j) hide = or(first, last)
        far = broadcast(f32[]{%s}) shape=[2,1,1,$1] near = select(hide, f32[]{-inf}, f32[]{0})
        m = concat(far, near, far) axis=2
        y = attention(q, k, v, m, i64[]{3}) scale=0.4 band=[$2,$3] %s
        dq, dk, dv = attention_grad(q, k, v, m, i64[]{3}, dy) scale=0.4 band=[$2,$3] %s)",
                                     outside, attributes, attributes),
                     "y, dq, dk, dv"),
             // Rounding at -30000 would show in a query that sees nothing else.
             outside == std::string("-30000")
                 ? std::vector<Ints>{{101, 101, -101, 0, 0, 70},
                                     {60, 170, 90, 110, 0, 999}}
                 : std::vector<Ints>{{5, 5, -5, 0, 2, 3},
                                     {101, 101, -101, 0, 55, 70},
                                     {110, 170, 41, 60, 9, 150}});
    }
  }
  // Padding, and a causal mask, of queries whose second half has no gradient.
  for (const char* hidden : {"less(ends, j)", "less(i, j)"}) {
    Expand(cases,
           GraphOf("q: f32[2,$0,3,5], k: f32[2,$1,3,5], v: f32[2,$1,3,9], "
                   "raw: f32[2,$0,3,9]",
                   absl::StrFormat(
                       R"(s = iota() size=$0 i = reshape(s) shape=[1,1,$0,1]
        j = iota() size=$1 ends = reshape(i64[2]{0,$2}) shape=[2,1,1,1]
        hide = %s m = select(hide, f32[]{-10000}, f32[]{0})
        rows = reshape(s) shape=[$0,1,1] late = less(i64[]{$2}, rows)
        dy = select(late, f32[]{0}, raw)
        y = attention(q, k, v, m, i64[]{3}) scale=0.4 ratio=0.2 trims=1
        dq, dk, dv = attention_grad(q, k, v, m, i64[]{3}, dy) scale=0.4 ratio=0.2 trims=1)",
                       hidden),
                   "y, dq, dk, dv"),
           {{13, 21, 6}, {101, 701, 40}});
  }
  Expand(cases,
         GraphOf("x: f32[2,$0,3,2,$1], dy: f32[2,$0,2,$1], m: f32[2,1,1,$0]",
                 R"(y = cpu.attention(x, m, i64[]{3}) scale=0.4 ratio=0.2
        dx = cpu.attention_grad(x, m, i64[]{3}, dy) scale=0.4 ratio=0.2)",
                 "y, dx"),
         {{1, 1}, {21, 16}, {211, 5}});
  return cases;
}

Cases Windows() {
  Cases cases;
  // The batch, channels, filters, groups and the side of an image.
  const std::vector<Ints> sizes = {
      {0, 2, 2, 1, 6},     {1, 1, 1, 1, 5},    {2, 3, 17, 1, 9},
      {2, 6, 4, 2, 7},     {1, 19, 19, 19, 8}, {3, 21, 35, 1, 19},
      {1, 130, 150, 1, 5}, {5, 16, 8, 1, 23},  {3, 8, 8, 8, 21},
      {3, 259, 70, 1, 6},  {5, 19, 256, 1, 10}};
  for (const auto& [kernel, window] :
       {std::pair{
            Ints{1, 1},
            "strides=[1,1] dilations=[1,1] pads_before=[0,0] pads_after=[0,0]"},
        {{3, 3},
         "strides=[1,1] dilations=[1,1] pads_before=[1,1] pads_after=[1,1]"},
        {{3, 2},
         "strides=[2,3] dilations=[2,1] pads_before=[2,0] pads_after=[0,3]"},
        {{1, 1},
         "strides=[2,2] dilations=[1,1] pads_before=[0,1] pads_after=[0,0]"},
        {{1, 1},
         "strides=[2,3] dilations=[1,1] pads_before=[0,0] pads_after=[0,0]"},
        {{4}, "strides=[2] dilations=[1] pads_before=[3] pads_after=[0]"},
        {{2, 1, 2},
         "strides=[3,4,2] dilations=[1,1,2] pads_before=[0,0,1] "
         "pads_after=[1,0,0]"}}) {
    for (const Ints& size : sizes) {
      Shape x = {size[0], size[1]};
      x.resize(2 + kernel.size(), size[4]);
      Shape w = kernel;
      w.insert(w.begin(), {size[2], size[1] / size[3]});
      cases.push_back(
          GraphOf(absl::StrCat("x: f32", ShapeToString(x), ", w: f32",
                               ShapeToString(w)),
                  absl::Substitute(R"(y = conv(x, w) $0 groups=$1
              dy = sin(y)
              dx = conv_input_grad(dy, w) $0 groups=$1 shape=$2
              dw = conv_filter_grad(x, dy) $0 groups=$1 shape=$3
              ties = relu(x)
              p = max_pool(ties) $0 kernel=$4
              dp = cos(p)
              dq = max_pool_grad(ties, dp) $0 kernel=$4)",
                                   window, size[3], ShapeToString(x),
                                   ShapeToString(w), ShapeToString(kernel)),
                  "y, dx, dw, p, dq"));
    }
  }
  return cases;
}

// Images, height, width, channels, filters, padding, and the result's height
// and width. They have squares of both sides, and filters whose points are kept
// or are made by each task.
Cases Winograd() {
  Cases cases;
  Expand(cases,
         GraphOf("x: f32[$0,$3,$1,$2], w: f32[$4,$3,3,3], dy: f32[$0,$4,$6,$7]",
                 absl::StrReplaceAll(
                     R"(y = conv(x, w) WINDOW
        dx = conv_input_grad(dy, w) WINDOW shape=[$0,$3,$1,$2]
        dw = conv_filter_grad(x, dy) WINDOW shape=[$4,$3,3,3])",
                     {{"WINDOW",
                       "strides=[1,1] dilations=[1,1] pads_before=[$5,1] "
                       "pads_after=[1,$5] groups=1"}}),
                 "y, dx, dw"),
         {{2, 13, 10, 35, 33, 1, 13, 10},
          {3, 12, 15, 32, 83, 0, 11, 14},
          {1, 14, 12, 40, 32, 3, 16, 14},
          {2, 41, 40, 32, 34, 1, 41, 40},
          {2, 7, 8, 70, 99, 1, 7, 8},
          {9, 6, 6, 33, 140, 1, 6, 6},
          {3, 17, 22, 131, 135, 1, 17, 22},
          {3, 18, 19, 170, 175, 1, 18, 19}});
  return cases;
}

Cases Updates() {
  Cases cases;
  for (const char* gradient : {"f32[$0,$1]", "f32[]"}) {
    const std::string parameters = absl::StrCat(
        "w: f32[$0,$1], m: f32[$0,$1], a: f32[], b: f32[], c: f32[], d: f32[], "
        "g: ",
        gradient);
    Expand(cases,
           GraphOf(parameters, R"(w1 = sgd_update(w, g, a, b, c)
        w2, v2 = momentum_update(w, g, m, a, b, c, d, f32[]{2}, f32[]{0.3})
        v = abs(m)
        w3, m3, v3 = adam_update(w, g, m, v, a, b, c, d, f32[]{0.2}, f32[]{0.9},
                                 f32[]{0.1}, f32[]{0.7}, f32[]{0.01})
        w4, v4 = momentum_ahead_update(w, g, m, a, b, c, d, f32[]{2}, f32[]{0.3})
        u5, m5, v5 = lamb_direction(w, g, m, v, a, b, c, d, f32[]{0.2}, f32[]{0.9},
                                    f32[]{0.1}, f32[]{0.7}, f32[]{0.01}))",
                   "w1, w2, v2, w3, m3, v3, w4, v4, u5, m5, v5"),
           Matrices());
  }
  Expand(
      cases,
      GraphOf("w: f32[$0,$1], m: f32[$0,$1], g: f32[$0,$1], a: f32[], b: f32[]",
              R"(v = abs(m) k = abs(f32[]{0.7})
        w1, s1 = cpu.watched_update(w, g, a, b, k) update="sgd_update"
        w2, m2, v2, s2 = cpu.watched_update(w, g, m, v, a, b, k, a, b, k, k, a, k) update="adam_update")",
              "w1, s1, w2, m2, v2, s2"),
      {{1, 1}, {7, 19}, {203, 530}});
  return cases;
}

Cases GeluDerivatives() {
  Cases cases;
  Expand(cases,
         GraphOf("x: f32[2,$0,$2], dy: f32[2,$0,$1], w: f32[$1,$2]",
                 R"(h = add(x, x) y, derivative = cpu.gelu_and_derivative(h)
        t, other = cpu.gelu_and_derivative(x) tanh=1
        dx = cpu.matmul_mul(dy, w, derivative))",
                 "y, t, other, dx"),
         {{0, 2, 2}, {1, 1, 1}, {3, 300, 200}, {131, 260, 301}});
  return cases;
}

Cases ProductUpdates() {
  Cases cases;
  Expand(cases,
         GraphOf("x: f32[$1,$0], z: f32[$1,$2], t: f32[$2,$1], w: f32[$0,$2], "
                 "m: f32[$0,$2], a: f32[], b: f32[]",
                 R"(v = abs(m) k = abs(f32[]{0.7}) u = transpose(x) perm=[1,0]
        w1 = cpu.matmul_update(u, t, w, a, b, k) update="sgd_update" transpose_b=1
        w2, m2 = cpu.matmul_update(x, z, w, m, a, b, k, a, b, k) update="momentum_update" transpose_a=1
        w3, m3, v3 = cpu.matmul_update(x, z, w, m, v, a, b, k, a, b, k, k, a, k) update="adam_update" transpose_a=1
        w4, m4 = cpu.matmul_update(x, z, w, m, f32[]{1}, f32[]{0}, k, f32[]{1}, f32[]{0}, a) update="momentum_update" transpose_a=1
        w5, m5 = cpu.matmul_update(x, z, w, m, a, b, k, a, b, k) update="momentum_ahead_update" transpose_a=1
        w6 = cpu.matmul_update(x, z, w, a, b, k) update="sgd_update" transpose_a=1)",
                 "w1, w2, m2, w3, m3, v3, w4, m4, w5, m5, w6"),
         {{1, 1, 1}, {7, 5, 19}, {203, 130, 530}, {53, 1100, 140}});
  return cases;
}

// The passes fold these casts in where the processor can multiply pairs.
constexpr char kRounding[] = R"(an = cast(a) to="bf16" x = cast(an) to="f32"
    bn = cast(b) to="bf16" z = cast(bn) to="f32" )";

// The batch, channels, filters, the side of an image, the stride, and the
// result's side.
Cases RoundedFilterGradients(const std::vector<Ints>& sizes) {
  Cases cases;
  Expand(
      cases,
      GraphOf(
          "a: f32[$0,$1,$3,$3], b: f32[$0,$2,$5,$5]",
          absl::StrCat(
              kRounding,
              "y = conv_filter_grad(x, z) strides=[$4,$4] dilations=[1,1] "
              "pads_before=[1,1] pads_after=[1,1] groups=1 shape=[$2,$1,3,3]")),
      sizes);
  return cases;
}

Cases RoundedProducts() {
  const std::vector<Ints> sizes = {
      {1, 1, 1},      {2, 2, 2},     {7, 5, 19},      {1, 300, 130},
      {32, 64, 128},  {53, 517, 70}, {140, 142, 290}, {1040, 130, 10},
      {50, 2230, 66}, {110, 701, 75}};
  Cases cases;
  for (const int variant : {0, 1, 2, 3, 4, 5, 6, 7}) {
    const bool ta = (variant & 1) != 0;
    const bool tb = (variant & 2) != 0;
    // What a step computes reaches the product narrow, and an input wide.
    const char* from = (variant & 4) != 0
                           ? "a = neg(i) b = neg(j) "
                           : "a = reshape(i) shape=A b = reshape(j) shape=B ";
    Expand(
        cases,
        absl::StrReplaceAll(
            GraphOf("i: f32A, j: f32B, row: f32[$2], w: f32[$0,$2]",
                    absl::StrFormat(
                        R"(%s %s p = matmul(x, z) transpose_a=%d transpose_b=%d
          y = add(p, row)
          u = cpu.matmul_update(a, b, w, f32[]{1}, f32[]{0}, f32[]{0.5}) update="sgd_update" transpose_a=%d transpose_b=%d rounds=1)",
                        from, kRounding, ta, tb, ta, tb),
                    "y, u"),
            {{"A", ta ? "[$1,$0]" : "[$0,$1]"},
             {"B", tb ? "[$2,$1]" : "[$1,$2]"}}),
        sizes);
  }
  Expand(cases,
         GraphOf("i: f32[3,$0,$1], b: f32[3,$1,$2]",
                 absl::StrCat("a = neg(i) ", kRounding, "y = matmul(x, z)")),
         {{7, 5, 19}, {70, 66, 68}});
  for (const std::string& text :
       RoundedFilterGradients({{1, 2, 2, 3, 1, 3},
                               {2, 3, 8, 9, 2, 5},
                               {3, 32, 6, 7, 1, 7},
                               {3, 22, 70, 23, 2, 12},
                               {5, 64, 16, 25, 1, 25}})) {
    cases.push_back(text);
  }
  return cases;
}

// A probability that differs in its last bit may round the other way.
Cases RoundedAttention() {
  Cases cases;
  Expand(cases,
         GraphOf(
             "q: f32[2,$0,4,$2], k: f32[2,$1,2,$2], v: f32[2,$1,2,$3], dy: "
             "f32[2,$0,4,$3], m: f32[2,1,1,$1]",
             R"(y = attention(q, k, v, m, i64[]{3}) scale=0.4 ratio=0.2 rounds=1
        dq, dk, dv = attention_grad(q, k, v, m, i64[]{3}, dy) scale=0.4 ratio=0.2 rounds=1)",
             "y, dq, dk, dv"),
         {{1, 1, 1, 1}, {13, 21, 5, 9}, {101, 401, 16, 32}});
  return cases;
}

// No result is read by a sum, where a last bit that differs would grow.
Cases Halves(const char* type) {
  Cases cases;
  const auto add = [&](const std::string& text,
                       const std::vector<Ints>& sizes) {
    Expand(cases, absl::StrReplaceAll(text, {{"half", type}}), sizes);
  };
  const std::vector<Ints> matrices = {{0, 3}, {1, 1}, {5, 67}, {131, 1031}};
  add(GraphOf("x: half[$0,$1], z: half[$0,$1], g: half[$1], l: i64[$0], "
              "d: half[$0], t: half[3,$1]",
              R"(a = softmax(x) b = log_softmax(x) c = softmax_grad(x, z)
        e = cross_entropy(x, l) f = cross_entropy_grad(x, l, d)
        y, m, i = layer_norm(x, g, g) epsilon=0.01
        dx, dg, db = layer_norm_grad(x, g, m, i, z)
        h = dropout(x, i64[]{5}) ratio=0.3 stream=2
        r = reduce_sum(x) axes=[0] s = reduce_max(x) axes=[1]
        u = scatter(t, l, x) axis=0 combine="add"
        v = scatter(t, l, x) axis=0 combine="assign"
        w = scatter(z, i64[3]{-1,999,0}, t) axis=0 combine="max"
        p = matmul(x, z) transpose_b=1)",
              "a, b, c, e, f, y, m, i, dx, dg, db, h, r, s, u, v, w, p"),
      matrices);
  for (const char* operands :
       {"w: half[$0,$1], g: half[$0,$1], m: f32[$0,$1], n: half[$0,$1]",
        "w: half[$0,$1], g: f32[$0,$1], m: half[$0,$1], n: f32[$0,$1]",
        "w: f32[$0,$1], g: half[], m: half[$0,$1], n: half[$0,$1]"}) {
    add(GraphOf(absl::StrCat(operands, ", a: f32[], b: f32[], c: f32[]"),
                R"(v = abs(n) k = abs(f32[]{0.7})
        w1 = sgd_update(w, g, a, b, c)
        w2, m2 = momentum_ahead_update(w, g, m, a, b, c, a, b, c)
        w3, m3, v3 = adam_update(w, g, m, v, a, b, c, a, b, k, k, c, k)
        u4, m4, v4 = lamb_direction(w, g, m, v, a, b, c, a, b, k, k, c, k)
        w5, v5, m5 = rms_update(w, g, v, m, a, b, c, k, k, k, k, a, b, c))",
                "w1, w2, m2, w3, m3, v3, u4, m4, v4, w5, v5, m5"),
        matrices);
  }
  add(GraphOf("x: f32[$0,$1]", R"(y, d = cpu.gelu_and_derivative(x) narrows=1)",
              "y, d"),
      type == std::string("bf16") ? matrices : std::vector<Ints>());
  add(GraphOf("q: half[2,$0,3,8], k: half[2,$1,3,8], m: half[2,1,1,$1]",
              R"(y = attention(q, k, k, m, i64[]{3}) scale=0.4 ratio=0.2
        dq, dk, dv = attention_grad(q, k, k, m, i64[]{3}, q) scale=0.4 ratio=0.2)",
              "y, dq, dk, dv"),
      {{1, 1}, {13, 21}});
  add(GraphOf("x: half[2,5,9], w: half[7,5,$0], dy: half[2,7,9]",
              absl::StrReplaceAll(R"(y = conv(x, w) WINDOW groups=1
        dx = conv_input_grad(dy, w) WINDOW groups=1 shape=[2,5,9]
        dw = conv_filter_grad(x, dy) WINDOW groups=1 shape=[7,5,$0]
        p = max_pool(x) WINDOW kernel=[$0]
        dp = max_pool_grad(x, x) WINDOW kernel=[$0])",
                                  {{"WINDOW",
                                    "strides=[1] dilations=[1] "
                                    "pads_before=[$1] pads_after=[$1]"}}),
              "y, dx, dw, p, dp"),
      {{1, 0}, {3, 1}});
  return cases;
}

// Each is alone, and the right operand of products.
Cases Codes() {
  Cases cases;
  // Rows, columns, the sides of a block, the bytes, and the number of blocks.
  const auto add = [&](const char* zeros, const char* format,
                       const std::vector<Ints>& sizes) {
    const std::string inputs = absl::StrCat("c: u8[$4], s: f32[$5], ", zeros);
    const std::string matrix = absl::StrCat(
        "w = dequantize(c, s, z) shape=[$0,$1] blocks=[$2,$3] ", format);
    Expand(cases, GraphOf(inputs, matrix, "w"), sizes);
    Expand(cases,
           GraphOf(inputs + ", a: f32[37,$0], r: f32[$1]",
                   matrix + " p = matmul(a, w) y = add(p, r)"),
           sizes);
    Expand(cases,
           GraphOf(inputs + ", a: f32[2,$1], r: f32[$0]",
                   matrix + " p = matmul(a, w) transpose_b=1 y = add(p, r)"),
           sizes);
    Expand(cases,
           GraphOf(inputs + ", a: f32[3,$1], f: f32[3,$0]",
                   matrix + " p = matmul(a, w) transpose_b=1 y = mul(p, f)"),
           sizes);
  };
  add("z: f32[1]", "bits=8 signed=1",
      {{1, 1, 1, 1, 1, 1}, {67, 45, 67, 1, 3015, 45}});
  add("z: f32[$5]", "bits=8", {{70, 300, 1, 300, 21000, 70}});
  add("z: f32[1]", "bits=4", {{70, 96, 1, 32, 3360, 210}, {5, 7, 2, 4, 18, 6}});
  add("z: u8[140]", "bits=4 zero_step=4", {{70, 96, 1, 32, 3360, 210}});
  add("z: f32[$5]", "bits=2 signed=1", {{33, 64, 1, 16, 528, 132}});
  add("z: f32[1]",
      "bits=4 high_first=1 table=[0.5,1,2,3,4,5,6,7,-1,-2,-3,-4,-5,-6,-7,-8]",
      {{20, 64, 1, 64, 640, 20}});
  return cases;
}

Cases AllCases() {
  Cases all;
  for (const auto family :
       {Elementwise, Movement, Rows, Products, Attention, Windows, Updates,
        GeluDerivatives, ProductUpdates, Codes}) {
    for (const std::string& text : family()) all.push_back(text);
  }
  return all;
}

// Without optional passes the kernel of each op runs, and nothing is folded.
std::vector<RunOptions> Configurations() {
  return {{.device = "cpu", .threads = 1, .required_passes_only = true},
          {.device = "cpu", .threads = 3}};
}

void ExpectMatches(const Cases& cases, double tolerance) {
  for (const std::string& text : cases) {
    const TensorMap inputs = RandomInputs(*Parse(text));
    const auto expected = RunIr(text, inputs, {.required_passes_only = true});
    ASSERT_TRUE(IsOk(expected)) << text;
    for (const int64_t target : {HWY_AVX3, HWY_AVX2, HWY_SSE2}) {
      hwy::DisableTargets(target - 1);  // Better targets have lower bits.
      if ((hwy::SupportedTargets() & target) == 0) continue;
      for (const RunOptions& options : Configurations()) {
        const auto actual = RunIr(text, inputs, options);
        ASSERT_TRUE(IsOk(actual)) << text;
        for (size_t i = 0; i < actual->size(); ++i) {
          EXPECT_TRUE(IsNear((*actual)[i], (*expected)[i], tolerance))
              << "in result " << i << " on " << hwy::TargetName(target)
              << " and " << options.threads << " threads of\n"
              << text;
        }
      }
    }
  }
}

TEST(CpuKernelsTest, Elementwise) { ExpectMatches(Elementwise(), 2e-6); }
TEST(CpuKernelsTest, Movement) { ExpectMatches(Movement(), 1e-5); }
TEST(CpuKernelsTest, Rows) { ExpectMatches(Rows(), 5e-5); }
TEST(CpuKernelsTest, Products) { ExpectMatches(Products(), 5e-5); }
TEST(CpuKernelsTest, GeluDerivatives) {
  ExpectMatches(GeluDerivatives(), 5e-5);
}
TEST(CpuKernelsTest, Codes) { ExpectMatches(Codes(), 5e-5); }
TEST(CpuKernelsTest, Attention) { ExpectMatches(Attention(), 5e-5); }

TEST(CpuKernelsTest, Windows) { ExpectMatches(Windows(), 5e-4); }

// The results are about 20 in size.
TEST(CpuKernelsTest, Winograd) { ExpectMatches(Winograd(), 2e-4); }

TEST(CpuKernelsTest, Updates) { ExpectMatches(Updates(), 5e-6); }
TEST(CpuKernelsTest, ProductUpdates) { ExpectMatches(ProductUpdates(), 5e-5); }

TEST(CpuKernelsTest, RoundedProducts) {
  ExpectMatches(RoundedProducts(), 5e-5);
}
TEST(CpuKernelsTest, RoundedWinograd) {
  ExpectMatches(RoundedFilterGradients({{3, 34, 70, 9, 1, 9},
                                        {1, 100, 32, 13, 1, 13},
                                        {5, 32, 38, 26, 1, 26}}),
                0x1p-7);
}
TEST(CpuKernelsTest, RoundedAttention) {
  ExpectMatches(RoundedAttention(), 0x1p-7);
}

// To one unit in the last place.
TEST(CpuKernelsTest, F16) { ExpectMatches(Halves("f16"), 0x1p-10); }
TEST(CpuKernelsTest, BF16) { ExpectMatches(Halves("bf16"), 0x1p-7); }

TEST(CpuKernelsTest, CasesCoverEveryKernel) {
  // The passes make the first four from the cases above, the next two in
  // weight_packing_test.cc, oneDNN's in precision_test.py, and the last in
  // side_by_side_test.py.
  std::set<std::string> covered = {
      "cpu/cpu.fused",         "cpu/cpu.matmul_add",
      "cpu/cpu.coded_matmul",  "cpu/cpu.paired_filter_grad",
      "cpu/cpu.packed_conv",   "cpu/cpu.unpack",
      "cpu/cpu.onednn_matmul", "cpu/cpu.onednn_conv",
      "cpu/all_reduce"};
  for (const std::string& text : AllCases()) {
    const auto graph = Parse(text);
    for (const Node* node : graph->nodes()) {
      covered.insert(absl::StrCat("cpu/", node->op()));
    }
  }
  for (const Registry::Entry& entry : TestRegistry().Entries()) {
    if (entry.kind != "kernel" || !entry.name.starts_with("cpu/")) continue;
    EXPECT_TRUE(covered.contains(entry.name)) << entry.name;
  }
}

}  // namespace
}  // namespace benday
