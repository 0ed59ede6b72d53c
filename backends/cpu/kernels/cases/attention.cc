// Attention and its gradient.

#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "backends/cpu/kernels/cases/cases.h"

namespace benday::cases {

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
  // Keys and values that are packed once, in several panels and passes.
  Expand(cases,
         GraphOf("q: f32[2,$0,2,$2], k: f32[2,$1,1,$2], v: f32[2,$1,1,$3], "
                 "dy: f32[2,$0,2,$3]",
                 R"(y = attention(q, k, v, f32[1,1,1,1]{0}, i64[]{3}) scale=0.1
        dq, dk, dv = attention_grad(q, k, v, f32[1,1,1,1]{0}, i64[]{3}, dy) scale=0.1)",
                 "y, dq, dk, dv"),
         {{50, 1101, 7, 70}, {19, 21, 1030, 3}});
  // Shared heads, and bands whose outside is hidden for all queries or for
  // some.
  for (const char* outside : {"-inf", "-30000", "-1"}) {
    for (const char* attributes :
         {"zero_masked_rows=1", "zero_blind_rows=1",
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
  // Bands that each query follows on its own, in one pass and in several. The
  // keys after them are hidden far enough for some queries only.
  Expand(cases,
         GraphOf("q: f32[1,$0,2,$2], k: f32[1,$1,1,$2], v: f32[1,$1,1,$2], "
                 "near: f32[1,1,1,$1]",
                 R"(j = iota() size=$1 seen = less(j, i64[1,1,1,1]{$5})
        far = select(seen, near, f32[]{-inf})
        m = concat(far, near, far) axis=2
        y = attention(q, k, v, m, i64[]{3}) scale=0.3 band=[$3,$4] zero_masked_rows=1
        dq, dk, dv = attention_grad(q, k, v, m, i64[]{3}, q) scale=0.3 band=[$3,$4] zero_masked_rows=1)",
                 "y, dq, dk, dv"),
         {{7, 7, 3, -7, 0, 0},
          {15, 15, 3, -15, -2, 0},
          {203, 203, 19, -203, 0, 0},
          {203, 203, 3, -203, 0, 60},
          {203, 190, 3, -20, 5, 0},
          {14, 700, 70, -14, 686, 0},
          {101, 1131, 3, -101, 1030, 0},
          {101, 1131, 3, -101, 530, 0}});
  // Fillers, in rows that see other keys and in rows that do not. A last key
  // that is hidden from all may be infinite, which could only spoil dq.
  for (const char* fills : {R"(fills="nonzero")", R"(fills="outside")",
                            R"(fills="nonzero" trims=1)"}) {
    Expand(cases,
           GraphOf("q: f32[2,$0,2,5], raw: f32[2,$1,2,5], v: f32[2,$1,2,5]",
                   absl::StrFormat(R"(j = iota() size=$1
        t = reshape(j) shape=[$1,1,1] wild = less(i64[]{$4}, t) k = select(wild, f32[]{inf}, raw)
        pad = less(j, i64[2,1,1,1]{0,$3}) near = select(pad, f32[]{-3.4028235e38}, f32[]{0})
        far = add(near, f32[]{-3.4028235e38}) m = concat(far, near, far) axis=2
        y = attention(q, k, v, m, i64[]{3}) scale=0.4 band=[$2,0] %s
        dq, dk, dv = attention_grad(q, k, v, m, i64[]{3}, q) scale=0.4 band=[$2,0] %s)",
                                   fills, fills),
                   "y, dk, dv"),
           {{9, 9, -9, 4, 99}, {101, 101, -30, 55, 999}, {9, 10, -9, 4, 8}});
  }
  // The gradient of a bias, beside padded keys and queries that see nothing.
  for (const auto& [hidden, attributes] :
       {std::pair{"-3.4028235e38", R"(fills="lowest" trims=1 ratio=0.2)"},
        {"-inf", "hides=1 zero_masked_rows=1"},
        {"-3.4028235e38", "trims=1"}}) {
    Expand(cases,
           GraphOf("q: f32[2,$0,3,5], k: f32[2,$1,3,5], bias: f32[1,3,$0,$1]",
                   absl::StrFormat(R"(j = iota() size=$1 s = iota() size=$0
        i = reshape(s) shape=[$0,1] rows = reshape(s) shape=[$0,1,1]
        padded = less(i64[2,1,1,1]{$2,999}, j) blind = equal(i, i64[2,1,1,1]{-1,2})
        hide = or(padded, blind) m = select(hide, f32[]{%s}, bias)
        late = less(i64[]{$2}, rows) dy = select(late, f32[]{0}, q)
        y = attention(q, k, k, m, i64[]{3}) scale=0.4 %s
        dq, dk, dv, dm = attention_grad(q, k, k, m, i64[]{3}, dy) scale=0.4 gives_mask=1 %s)",
                                   hidden, attributes, attributes),
                   "y, dq, dk, dv, dm"),
           {{13, 11, 6}, {101, 701, 40}});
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
  Expand(
      cases,
      GraphOf(
          "t: f32[$0,3,2,$1], i: i64[$0], dy: f32[1,$0,2,$1], m: f32[1,1,1,$0]",
          R"(g = gather(t, i) axis=0 x = reshape(g) shape=[1,$0,3,2,$1]
        y = cpu.attention(x, m, i64[]{3}) scale=0.4 rounds=1
        dx = cpu.attention_grad(x, m, i64[]{3}, dy) scale=0.4 rounds=1)",
          "y, dx"),
      {{1, 2}, {21, 6}, {211, 64}});
  // A window, whose blocks start and end among the packed keys.
  Expand(cases,
         GraphOf("q: f32[1,$0,2,$1], k: f32[1,$0,1,$1], v: f32[1,$0,1,$1]",
                 R"(m = broadcast(f32[3,1]{-inf,0,-inf}) shape=[1,1,3,$0]
        y = attention(q, k, v, m, i64[]{3}) scale=0.2 band=[-33,1] rounds=1
        dq, dk, dv = attention_grad(q, k, v, m, i64[]{3}, q) scale=0.2 band=[-33,1] rounds=1)",
                 "y, dq, dk, dv"),
         {{201, 7}, {201, 70}});
  return cases;
}

}  // namespace benday::cases
