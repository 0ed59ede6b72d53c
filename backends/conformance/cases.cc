#include "backends/conformance/cases.h"

#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"

namespace benday {
namespace {

using Words = std::initializer_list<std::string_view>;

// The operands of the nodes below. $T is a type, and $M and $N are sizes.
constexpr std::string_view kParameters =
    "x: $T[$M,$N], z: $T[$M,$N], row: $T[$N], w: $T[$N,5], i: i64[$M]";

class GraphList {
 public:
  // Each of `bodies` gives `y`.
  void Add(Words types, Words bodies) {
    for (const std::string_view body : bodies) {
      const std::string text =
          absl::StrCat("graph(", kParameters, ") {\n", body, "\nreturn y }");
      for (const std::string_view type : types) {
        for (const auto& [m, n] :
             {std::pair{"0", "3"}, {"1", "1"}, {"7", "19"}}) {
          texts_.push_back(
              absl::StrReplaceAll(text, {{"$T", type}, {"$M", m}, {"$N", n}}));
        }
      }
    }
  }

  void AddOps(Words types, Words ops, std::string_view operands) {
    for (const std::string_view op : ops) {
      Add(types, {absl::StrCat("y = ", op, operands)});
    }
  }

  const std::vector<std::string>& texts() const { return texts_; }

 private:
  std::vector<std::string> texts_;
};

void AddArithmetic(GraphList& list) {
  list.AddOps({"f32", "f64"},
              {"exp", "expm1", "log", "log1p", "sqrt", "tanh", "sigmoid", "erf",
               "sin", "cos", "floor", "round", "relu", "gelu"},
              "(x)");
  list.AddOps({"f32", "f16", "i32"}, {"neg", "abs", "sign"}, "(x)");
  list.AddOps({"f32", "i64"},
              {"add", "sub", "mul", "div", "rem", "pow", "max", "min", "equal",
               "less", "less_equal"},
              "(x, row)");
  list.AddOps({"f32"}, {"atan2", "relu_grad", "gelu_grad"}, "(x, z)");
  list.AddOps({"bool", "u8"}, {"and", "or", "xor"}, "(x, row)");
  list.AddOps({"u32"}, {"shift_left", "shift_right"}, "(x, row)");
  list.Add({"bool", "i8"}, {"y = not(x)"});
  list.Add({"f32", "bf16", "i32"},
           {"c = less(x, z) y = select(c, x, row)", R"(y = cast(x) to="f16")",
            R"(y = cast(x) to="f64")", R"(y = cast(x) to="bool")"});
  list.Add({"f32"}, {"a = mul(x, row) b = tanh(a) c = sub(b, z) y = mul(c, a)",
                     "y = random(i64[]{9}) stream=3 shape=[$M,$N] offset=2",
                     "y = dropout(x, i64[]{9}) ratio=0.5 stream=3"});
}

void AddMovement(GraphList& list) {
  list.Add({"f32", "f16", "i64", "bool"},
           {"y = transpose(x) perm=[1,0]", "y = reshape(x) shape=[$N,$M]",
            "y = broadcast(row) shape=[2,$M,$N]", "y = concat(x, z, x) axis=1",
            "y = slice(w) starts=[0,4] sizes=[$N,3] steps=[1,-2]",
            "y = unslice(w) starts=[0,1] shape=[$N,11] steps=[1,2]",
            "j = concat(x, x) axis=1 y = update_slice(j, z) starts=[0,1]",
            "y = gather(w, i) axis=1", "s = store(x) y = load(s)"});
  for (const char* combine : {"add", "assign", "mul", "max", "min"}) {
    list.Add({"f32", "i32"},
             {absl::StrCat("t = transpose(w) perm=[1,0] y = scatter(t, i, x) ",
                           "axis=0 combine=\"", combine, "\"")});
  }
}

void AddSums(GraphList& list) {
  for (const char* operands : {"(x) axes=[0]", "(x) axes=[1]"}) {
    list.AddOps({"f32", "i64"},
                {"reduce_sum", "reduce_prod", "reduce_max", "reduce_min"},
                operands);
  }
  list.Add({"f32", "f64"},
           {"y = matmul(x, w)", "y = matmul(x, z) transpose_a=1",
            "y = matmul(x, z) transpose_b=1",
            "y = matmul(w, x) transpose_a=1 transpose_b=1",
            R"(j = concat(x, z) axis=0
               b = reshape(j) shape=[2,$M,$N]
               y = matmul(b, w))",
            "y = softmax(x)", "y = log_softmax(x)", "y = softmax_grad(x, z)",
            "y = cross_entropy(x, i)", "y = top_indices(x) count=1",
            "y, mean, inverse = layer_norm(x, row, row) epsilon=0.01",
            R"(q = reshape(x) shape=[1,$M,1,$N]
          t = transpose(w) perm=[1,0]
          k = reshape(t) shape=[1,5,1,$N]
          y = attention(q, k, k, $T[1,1,1,5]{0,0,-inf,0,1}, i64[]{1}) scale=0.3)"});
  constexpr std::string_view kImage = "a = reshape(x) shape=[$M,1,$N] ";
  constexpr std::string_view kWindow =
      " strides=[2] dilations=[1] pads_before=[1] pads_after=[1]";
  list.Add({"f32"},
           {absl::StrCat(kImage, "y = max_pool(a) kernel=[3]", kWindow),
            absl::StrCat(kImage, "y = conv(a, f32[2,1,3]{1,2,3,-1,0,1})",
                         kWindow, " groups=1")});
}

}  // namespace

std::vector<KnownValue> KnownValues() {
  const std::string doubles = "graph(x: f32[2]) { y = add(x, x) return y }";
  const std::string negates = "graph(x: f32[2]) { y = neg(x) return y }";
  const std::string adds_index = R"(graph(i: i64[], total: i64[]) {
    next = add(total, i)
    return next into total })";
  return {
      {"y = sub(f32[2,1]{10,20}, f32[2]{1,2})", "f32[2,2]{9,8,19,18}"},
      {"y = exp(f32[3]{0,1,-inf})", "f32[3]{1,2.7182818,0}"},
      {"y = log(f32[3]{1,0,-1})", "f32[3]{0,-inf,nan}"},
      {"y = sigmoid(f32[3]{0,200,-200})", "f32[3]{0.5,1,0}"},
      {"y = round(f32[3]{2.5,3.5,-0.6})", "f32[3]{2,4,-1}"},
      {"y = min(f32[2]{nan,1}, f32[2]{1,nan})", "f32[2]{nan,nan}"},
      {"y = mul(u8[]{16}, u8[]{17})", "u8[]{16}"},
      {"y = div(i64[2]{-9,5}, i64[2]{2,0})", "i64[2]{-4,0}"},
      {"y = add(i64[]{9007199254740992}, i64[]{1})", "i64[]{9007199254740993}"},
      {R"(y = cast(f32[3]{nan,300,-2.7}) to="u8")", "u8[3]{0,255,0}"},
      {"y = iota() size=3", "i64[3]{0,1,2}"},
      {"y = gather(f32[3]{4,5,6}, i64[3]{-1,3,0}) axis=0", "f32[3]{6,0,4}"},
      {"y = scatter(f32[2]{1,2}, i64[3]{1,5,1}, f32[3]{10,20,30}) axis=0 "
       "combine=\"add\"",
       "f32[2]{1,42}"},
      {"y = reduce_sum(bf16[3]{256,1,1}) axes=[0]", "bf16[1]{258}"},
      {"y = reduce_min(f32[0]{}) axes=[0]", "f32[1]{inf}"},
      {"y = matmul(f32[2,2]{1,2,3,4}, f32[2,1]{1,10})", "f32[2,1]{21,43}"},
      {"y = matmul(f32[2,0]{}, f32[0,1]{})", "f32[2,1]{0,0}"},
      {"y = softmax(f32[3]{1000,1000,-inf})", "f32[3]{0.5,0.5,0}"},
      {"y = cross_entropy(f32[2,2]{3,3,1,2}, i64[2]{1,-100})",
       "f32[2]{0.6931472,0}"},
      {"y = conv(f32[1,1,3]{1,2,3}, f32[1,1,2]{10,1}) strides=[1] "
       "dilations=[1] pads_before=[1] pads_after=[0] groups=1",
       "f32[1,1,3]{1,12,23}"},
      {R"(empty = zeros() to="f32" shape=[2,1]
          ring = stash(empty, i64[]{3}, f32[1]{7})
          y = restore(ring, i64[]{1}))",
       "f32[1]{7}"},
      {"y = call(f32[2]{1,2}) " + doubles, "f32[2]{2,4}"},
      {"y = branch(bool[]{1}, f32[2]{1,2}) " + doubles + negates,
       "f32[2]{2,4}"},
      {"y = branch(bool[]{0}, f32[2]{1,2}) " + doubles + negates,
       "f32[2]{-1,-2}"},
      {"y = loop(i64[]{100}) count=5 " + adds_index, "i64[]{110}"},
      {"y = loop(i64[]{100}) count=0 " + adds_index, "i64[]{100}"},
      {"y = stage(i64[]{100}, i64[]{3}) count=5 " + adds_index, "i64[]{103}"},
      {"y = stage(i64[]{100}, i64[]{5}) count=5 " + adds_index, "i64[]{100}"},
  };
}

std::vector<std::string> ComparedGraphs() {
  GraphList list;
  AddArithmetic(list);
  AddMovement(list);
  AddSums(list);
  return list.texts();
}

}  // namespace benday
