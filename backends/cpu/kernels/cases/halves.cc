// Operands that are halves, or are rounded to them.

#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "backends/cpu/kernels/cases/cases.h"

namespace benday::cases {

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

// The filters of the last are transformed once, for all its tiles.
Cases RoundedConvolutions() {
  Cases cases;
  Expand(cases,
         GraphOf("a: f32[$0,$1,$3,$4], b: f32[$2,$1,3,3], g: f32[$0,$2,$3,$4]",
                 absl::StrCat(
                     kRounding,
                     absl::StrReplaceAll(
                         R"(
          gn = cast(g) to="bf16" dy = cast(gn) to="f32"
          y = conv(x, z) WINDOW
          dx = conv_input_grad(dy, z) WINDOW shape=[$0,$1,$3,$4])",
                         {{"WINDOW",
                           "strides=[1,1] dilations=[1,1] pads_before=[1,1] "
                           "pads_after=[1,1] groups=1"}})),
                 "y, dx"),
         {{1, 67, 70, 44, 48}, {2, 131, 140, 23, 24}, {1, 64, 65, 80, 84}});
  return cases;
}

Cases NarrowedProducts() {
  Cases cases;
  for (const char* results : {"n", "n, y"}) {
    Expand(cases,
           GraphOf("a: f32[$0,$1], b: f32[$1,$2], row: f32[$2], w: f32[$0,$2]",
                   absl::StrCat(kRounding, R"(p = matmul(x, z) q = add(p, row)
          y = add(q, w) n = cast(y) to="bf16")"),
                   results),
           {{1, 2, 1},
            {7, 5, 19},
            {140, 142, 290},
            {50, 2048, 66},
            {13, 2230, 130}});
  }
  for (const char* gives : {"narrow", "both"}) {
    const char* results = gives == std::string("both") ? "y, n" : "n";
    Expand(
        cases,
        GraphOf(
            "a: f32[3,$0,$1], b: f32[3,$1,$2], w: f32[3,$0,$2]",
            absl::StrFormat(
                R"(f = neg(w) %s = cpu.matmul_mul(a, b, f) rounds=1 gives="%s")",
                results, gives),
            results),
        {{7, 5, 19}, {70, 66, 132}});
  }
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
  // Groups that are wide, odd or narrow.
  Expand(cases,
         GraphOf("a: f32[2,$0,$4], b: f32[2,$1,$4]", absl::StrCat(kRounding, R"(
        y = conv_filter_grad(x, z) strides=[1] dilations=[1] pads_before=[1] pads_after=[0] groups=$2 shape=[$1,$3,2])")),
         {{54, 18, 3, 18, 9},
          {140, 44, 2, 70, 600},
          {34, 12, 2, 17, 9},
          {32, 6, 2, 16, 9},
          {12, 12, 3, 4, 9}});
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
  add(GraphOf("x: f32[$0,$1], g: f32[$1], l: i64[$0], d: f32[$0]",
              R"(n = cpu.narrowed(x, g) of="rms_norm" epsilon=0.01
        r = cpu.narrowed(x, x, x) of="rotary" transposed=1
        e = cpu.narrowed(x, l, d) of="cross_entropy_grad")",
              "n, r, e"),
      type == std::string("bf16") ? std::vector<Ints>{{1, 2}, {131, 1030}}
                                  : std::vector<Ints>());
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

}  // namespace benday::cases
