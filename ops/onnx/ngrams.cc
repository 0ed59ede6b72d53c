// TfIdfVectorizer.

#include <algorithm>
#include <cstdint>
#include <iterator>
#include <string>
#include <vector>

#include "ops/onnx/rule.h"
#include "ops/ordering/vocabulary.h"

namespace benday::onnx_ops {
namespace {

// How often each of `grams`: [G, length] is in each row of `tokens`: [N, C, 1],
// with its tokens `step` apart. The result is f32[N, 1, G].
Value Occurrences(OpBuilder b, Value tokens, Value grams, int64_t step) {
  const int64_t places = tokens.dim(1) - ((grams.dim(1) - 1) * step);
  Value found = b.Scalar(DType::kBool, 1);
  for (int64_t i = 0; i < grams.dim(1) && b.ok(); ++i) {
    Value wanted = Along(b, b.SliceAxis(grams, 1, i, 1), 2, 3);
    found =
        b.And(found, b.Equal(b.SliceAxis(tokens, 1, i * step, places), wanted));
  }
  return b.ReduceSum(b.Cast(found, DType::kF32), {1});
}

// The counts of all n-grams of the pool, in its order: f32[N, 1, G].
Value CountPool(OpBuilder b, const Attributes& attrs, Value tokens) {
  Value all = b.IntVector(attrs.GetInts("pool_int64s"));
  if (tokens.dtype() == DType::kString) {
    // A word's number is one of its places in the pool.
    const std::vector<std::string> words = attrs.GetStrings("pool_strings");
    const Tensor pool = Tensor::OfStrings({std::ssize(words)}, words);
    all = b.Emit(op::kFind, b.Constant(pool), {{"keys", pool}});
    tokens = b.Emit(op::kFind, tokens, {{"keys", pool}});
  }
  const int64_t shortest = attrs.GetInt("min_gram_length");
  const int64_t longest = attrs.GetInt("max_gram_length");
  const int64_t skips = attrs.GetInt("max_skip_count");
  Ints starts = attrs.GetInts("ngram_counts");
  starts.push_back(all.size());
  if (!Require(b, shortest >= 1 && shortest <= longest && skips >= 0,
               "needs 1 <= min_gram_length <= max_gram_length, and a "
               "max_skip_count that is not negative") ||
      !Require(
          b,
          starts.size() > 1 && starts[0] >= 0 && std::ranges::is_sorted(starts),
          "ngram_counts must be ascending positions in the pool")) {
    return {};
  }
  Values parts;
  for (int64_t length = 1; length < std::ssize(starts) && b.ok(); ++length) {
    const int64_t size = starts[length] - starts[length - 1];
    Require(b, size % length == 0, "the pool has an incomplete ", length,
            "-gram");
    Value grams = b.Reshape(b.SliceAxis(all, 0, starts[length - 1], size),
                            {size / length, length});
    Value counts = b.Full({DType::kF32, {tokens.dim(0), 1, size / length}}, 0);
    const bool counted = length >= shortest && length <= longest;
    for (int64_t skip = 0;
         counted && b.ok() && skip <= (length > 1 ? skips : 0) &&
         (length - 1) * (skip + 1) < tokens.dim(1);
         ++skip) {
      counts = b.Add(counts, Occurrences(b, tokens, grams, skip + 1));
    }
    parts.push_back(counts);
  }
  return b.Concat(parts, 2);
}

Value TfIdfVectorizer(OpBuilder b, const Node& node) {
  const Attributes& attrs = node.attrs();
  Value x = node.input();
  const bool of_words = x.dtype() == DType::kString;
  Require(b, of_words == attrs.Has("pool_strings"),
          "needs pool_strings for strings, and only for them");
  if (!of_words && RequireInteger(b, x, "the input"))
    x = b.Cast(x, DType::kI64);
  const std::string mode = Choice(b, node, "mode", {"TF", "IDF", "TFIDF"});
  const Ints places = attrs.GetInts("ngram_indexes");
  if (!RequireRank(b, x, 1, 2, "the input") ||
      !Require(b, !places.empty(), "ngram_indexes must not be empty")) {
    return {};
  }
  for (int64_t place : places) RequireExtent(b, place, 0, "an n-gram's index");
  const Shape rows = Dims(x, 0, x.rank() - 1);
  Value counts =
      CountPool(b, attrs, b.Reshape(x, {ElementCount(rows), x.dim(-1), 1}));
  std::vector<double> weights = attrs.GetFloats("weights");
  if (weights.empty()) weights.assign(places.size(), 1);
  if (!Require(b,
               std::ssize(places) == counts.dim(2) &&
                   weights.size() == places.size(),
               "ngram_indexes and weights need an element for each of the ",
               counts.dim(2), " n-grams")) {
    return {};
  }
  if (mode == "IDF") counts = b.Min(counts, 1);
  if (mode != "TF") {
    counts = b.Mul(counts, FloatVector(b, weights, DType::kF32));
  }
  const int64_t width = std::ranges::max(places) + 1;
  Value zeros = b.Full({DType::kF32, WithDim(counts.shape(), 2, width)}, 0);
  return b.Reshape(b.Scatter(zeros, b.IntVector(places), counts, 2, "add"),
                   Join({rows, {width}}));
}

}  // namespace

OnnxOps NgramOps() {
  return {{"TfIdfVectorizer",
           {1},
           "max_gram_length:int max_skip_count:int min_gram_length:int "
           "mode:string ngram_counts:ints ngram_indexes:ints pool_int64s:ints? "
           "pool_strings:strings? weights:floats?",
           TfIdfVectorizer}};
}

}  // namespace benday::onnx_ops
