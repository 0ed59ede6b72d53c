// Work on elements and on rows.

#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "backends/cpu/kernels/cases/cases.h"

namespace benday::cases {

Cases Elementwise() {
  const std::string special =
      "f32[13]{0,-0,inf,-inf,nan,1e-30,-1e-30,0.5,-2.5,20,-20,100,-200}";
  const std::vector<Ints> small = {{0, 3}, {1, 1}, {3, 7}, {9, 67}};
  Cases cases;
  for (const char* op : {"neg", "abs", "sign", "exp", "expm1", "log", "log1p",
                         "sqrt", "tanh", "sigmoid", "erf", "sin", "cos",
                         "floor", "round", "relu", "gelu", "silu"}) {
    const std::string node = absl::StrCat("y = ", op, "(x)");
    Expand(cases, GraphOf("x: f32[$0,$1]", node), small);
    cases.push_back(GraphOf("", absl::StrCat("y = ", op, "(", special, ")")));
  }
  // Products are rounded before they are added, so these cancel exactly.
  Expand(cases,
         GraphOf("x: f32[$0], z: f32[$0]",
                 R"(n = neg(x) p = mul(x, z) q = mul(n, z) zero = add(p, q)
                    y = mul(zero, f32[]{1e9}))"),
         {{99}});
  // Relative to small results, and at angles on either side of 1,000.
  Expand(cases,
         GraphOf("x: f32[$0]",
                 R"(cube = pow(x, f32[]{9}) small = mul(cube, f32[]{1e-3})
            positive = abs(small) a = expm1(small) b = log1p(positive)
            ra = div(a, small) rb = div(b, positive)
            angle = mul(x, f32[]{2048}) s = sin(angle) c = cos(angle))",
                 "ra, rb, s, c"),
         {{999}});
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
       {"y = gelu(x) tanh=1", "y = gelu_grad(x, z)", "y = silu_grad(x, z)",
        "a = mul(x, z) b = mul(x, x) c = add(a, b) d = mul(c, z) y = add(x, d)",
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
  Expand(cases,
         GraphOf("x: f32[3,$0,$1], picks: i64[4,$2], w: f32[4,$2]",
                 R"(y = blend(x, picks, w) axis=1
                    dx = blend_grad(y, picks, w) axis=1 size=$0)",
                 "y, dx"),
         {{5, 1, 9}, {2, 7, 3}, {0, 3, 2}, {3, 2, 0}, {9, 2500, 20}});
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
  // With ties, both zeros, infinities and NaNs of either sign.
  Expand(cases,
         GraphOf("r: f32[$0,$1], pick: i64[$0,$1]", R"(
      t = mul(r, f32[]{3}) ties = round(t) large = div(r, ties)
      odd = gather(f32[3]{nan,-0,-inf}, pick) axis=0 signed = mul(odd, ties)
      low = less(r, f32[]{-0.8}) x = select(low, signed, ties) z = neg(x)
      a = top_indices(x) count=$2 b = top_indices(z) count=$2 smallest=1
      c = top_indices(large) count=$2)",
                 "a, b, c"),
         {{1, 1, 1},
          {900, 8, 2},
          {5, 16, 16},
          {3, 700, 9},
          {3, 700, 300},
          {41, 333, 333}});
  const std::string parameters =
      "x: f32[$0,$1], dy: f32[$0,$1], g: f32[$1], l: i64[$0], d: f32[$0]";
  for (const char* node :
       {"y = softmax(x)", "y = log_softmax(x)", "y = softmax_grad(x, dy)",
        "y = cross_entropy(x, l)", "y = cross_entropy_grad(x, l, d)"}) {
    Expand(cases, GraphOf(parameters, node), Matrices());
    // Rows that stay in one to four registers.
    Expand(cases, GraphOf(parameters, node),
           {{70, 16}, {131, 20}, {3, 33}, {3, 64}});
  }
  Expand(cases,
         GraphOf(parameters, R"(e = exp(x) t = tanh(dy)
      a, b, c = cpu.gate_and_grad(e, t, t)
      dx, losses = cpu.cross_entropy_and_grad(x, l, d))",
                 "a, b, c, dx, losses"),
         {{1, 1}, {3, 2}, {7, 19}, {131, 1030}});
  Expand(cases,
         GraphOf(parameters, R"(y, m, i = layer_norm(x, g, g) epsilon=0.01
      dx, dg, db = layer_norm_grad(x, g, m, i, dy))",
                 "y, m, i, dx, dg, db"),
         Matrices());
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

}  // namespace benday::cases
