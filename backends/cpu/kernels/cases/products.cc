// Matrix products, and what is folded into them.

#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "backends/cpu/kernels/cases/cases.h"

namespace benday::cases {

Cases Products() {
  const std::vector<Ints> sizes = {
      {0, 3, 2},       {3, 0, 2},       {3, 2, 0},      {1, 1, 1},
      {7, 5, 19},      {1, 300, 129},   {131, 33, 1},   {32, 64, 128},
      {53, 517, 70},   {139, 141, 290}, {1039, 130, 9}, {100, 90, 130},
      {50, 1100, 160}, {800, 30, 32},   {110, 700, 75}, {7, 301, 203},
      {16, 1030, 320}, {3, 900, 37},    {30, 129, 97},  {1601, 403, 14},
      {2, 260, 1540},  {5, 3100, 100}};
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

}  // namespace benday::cases
