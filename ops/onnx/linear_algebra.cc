// Matrix products, Einsum and determinants.

#include <algorithm>
#include <cstdint>
#include <iterator>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "ops/onnx/rule.h"

namespace benday::onnx_ops {
namespace {

// A vector is a row on the left, and a column on the right.
Value MatMul(OpBuilder b, const Node& node) {
  Value x = node.input(0);
  Value y = node.input(1);
  if (!RequireRank(b, x, 1, kMaxRank, "each operand") ||
      !RequireRank(b, y, 1, kMaxRank, "each operand")) {
    return {};
  }
  Value left = x.rank() == 1 ? Along(b, x, 1, 2) : x;
  Value product = b.MatMul(left, y.rank() == 1 ? Along(b, y, 0, 2) : y);
  Ints added;
  if (x.rank() == 1) added.push_back(product.rank() - 2);
  if (y.rank() == 1) added.push_back(product.rank() - 1);
  return DropAxes(b, product, added);
}

Value Gemm(OpBuilder b, const Node& node) {
  const Attributes& attrs = node.attrs();
  if (!RequireRank(b, node.input(0), 2, 2, "A") ||
      !RequireRank(b, node.input(1), 2, 2, "B")) {
    return {};
  }
  const auto scaled = [&](Value x, std::string_view name) {
    const double factor = attrs.GetFloat(name, 1);
    return factor == 1 ? x : b.Cast(b.Mul(AsReal(b, x), factor), x.dtype());
  };
  Value y = scaled(b.MatMul(node.input(0), node.input(1),
                            attrs.GetBool("transA"), attrs.GetBool("transB")),
                   "alpha");
  Value c = node.input(2);
  if (!c || attrs.GetFloat("beta", 1) == 0) return y;
  Require(b, BroadcastShapes(y.shape(), c.shape()) == y.shape(), "C of shape ",
          ShapeToString(c.shape()), " must broadcast to ",
          ShapeToString(y.shape()));
  return b.Add(y, scaled(c, "beta"));
}

// An operand of Einsum, with a label for each axis. Those that an ellipsis
// stands for are the characters below kMaxRank, so they sort before letters.
struct Term {
  Value value;
  std::string labels;
};

bool Has(std::string_view labels, char label) {
  return labels.find(label) != std::string_view::npos;
}

// The labels that are, or are not, among `others`.
std::string Filter(std::string labels, std::string_view others, bool among) {
  std::erase_if(labels,
                [&](char label) { return Has(others, label) != among; });
  return labels;
}

// The labels of `count` broadcast axes, which line up from the last.
std::string EllipsisLabels(int64_t count) {
  std::string labels;
  for (int64_t i = kMaxRank - count; i < kMaxRank; ++i) {
    labels.push_back(static_cast<char>(i));
  }
  return labels;
}

// Replaces the ellipsis, which `text` holds as '*'.
std::string Expand(std::string text, int64_t count) {
  const size_t place = text.find('*');
  if (place == std::string::npos || count < 0) return text;
  return text.replace(place, 1, EllipsisLabels(count));
}

Shape SizesOf(const Term& term, std::string_view labels) {
  Shape sizes;
  for (char label : labels) {
    sizes.push_back(
        term.value.dim(static_cast<int64_t>(term.labels.find(label))));
  }
  return sizes;
}

Value Arrange(OpBuilder b, const Term& term, std::string_view order) {
  Ints perm;
  for (char label : order) {
    perm.push_back(static_cast<int64_t>(term.labels.find(label)));
  }
  return b.Transpose(term.value, perm);
}

// Takes the diagonal wherever a label is repeated.
Term Diagonals(OpBuilder b, const Term& term) {
  std::string unique;
  for (char label : term.labels) {
    if (!Has(unique, label)) unique.push_back(label);
  }
  if (unique == term.labels) return term;
  const Shape sizes = SizesOf(term, unique);
  const Ints strides = RowMajorStrides(term.value.shape());
  Value offsets = b.IntScalar(0);
  for (int axis = 0; axis < term.value.rank(); ++axis) {
    const auto place = static_cast<int64_t>(unique.find(term.labels[axis]));
    Require(b, term.value.dim(axis) == sizes[place],
            "the axes of a diagonal must be equally long");
    Value steps = b.Mul(b.Iota(sizes[place]), b.IntScalar(strides[axis]));
    offsets =
        b.Add(offsets, Along(b, steps, place, static_cast<int>(sizes.size())));
  }
  return {b.Gather(b.Reshape(term.value, {term.value.size()}), offsets, 0),
          unique};
}

Term SumAllBut(OpBuilder b, const Term& term, std::string_view kept) {
  Ints axes;
  for (int64_t axis = 0; axis < std::ssize(term.labels); ++axis) {
    if (!Has(kept, term.labels[axis])) axes.push_back(axis);
  }
  return {DropAxes(b, b.ReduceSum(term.value, axes), axes),
          Filter(term.labels, kept, true)};
}

// One batched matrix product, which sums over the labels that are not `needed`.
Term Contract(OpBuilder b, Term x, Term y, const std::string& needed) {
  x = SumAllBut(b, x, y.labels + needed);
  y = SumAllBut(b, y, x.labels + needed);
  const std::string shared = Filter(x.labels, y.labels, true);
  const std::string batch = Filter(shared, needed, true);
  const std::string summed = Filter(shared, needed, false);
  const std::string rows = Filter(x.labels, shared, false);
  const std::string columns = Filter(y.labels, shared, false);
  const auto matrices = [&](const Term& term, const std::string& own) {
    Value arranged = Arrange(b, term, batch + own + summed);
    return b.Reshape(arranged, {ElementCount(SizesOf(term, batch)),
                                ElementCount(SizesOf(term, own)),
                                ElementCount(SizesOf(term, summed))});
  };
  Value left = matrices(x, rows);
  Value product = b.MatMul(left, matrices(y, columns), false, true);
  return {
      b.Reshape(product, Join({SizesOf(x, batch + rows), SizesOf(y, columns)})),
      batch + rows + columns};
}

// Gives each label one size in all the terms.
void BroadcastTerms(OpBuilder b, std::vector<Term>& terms) {
  std::map<char, int64_t> sizes;
  for (const Term& term : terms) {
    for (int axis = 0; axis < term.value.rank(); ++axis) {
      int64_t& size = sizes.try_emplace(term.labels[axis], 1).first->second;
      if (size == 1) size = term.value.dim(axis);
    }
  }
  for (Term& term : terms) {
    Shape shape;
    for (char label : term.labels) shape.push_back(sizes[label]);
    term.value = b.Broadcast(term.value, shape);
  }
}

// Without an arrow: the ellipsis, then the letters that occur once, in order.
std::string ImplicitOutput(std::string_view operands) {
  std::string labels = "*";
  for (char label = 'A'; label <= 'z'; ++label) {
    if (std::ranges::count(operands, label) == 1) labels.push_back(label);
  }
  return labels;
}

Value Einsum(OpBuilder b, const Node& node) {
  const std::string given = node.attrs().GetString("equation");
  const auto malformed = [&] {
    return b.Fail("the equation '", given,
                  "' is malformed, or does not fit the ranks of the inputs");
  };
  const std::vector<std::string> sides = absl::StrSplit(
      absl::StrReplaceAll(given, {{" ", ""}, {"...", "*"}, {"*", "?"}}), "->");
  const std::vector<std::string> operands = absl::StrSplit(sides[0], ',');
  if (sides.size() > 2 || operands.size() != node.inputs().size()) {
    return malformed();
  }
  const auto well_formed = [](const std::string& text) {
    const auto stars = std::ranges::count(text, '*');
    return stars <= 1 && std::ranges::count_if(text, absl::ascii_isalpha) ==
                             std::ssize(text) - stars;
  };
  std::vector<Term> terms;
  std::string all_labels;
  int64_t broadcast_axes = 0;
  for (size_t i = 0; i < operands.size(); ++i) {
    Value x = node.inputs()[i];
    const int64_t spare = x.rank() - std::ssize(operands[i]) + 1;
    const std::string labels = Expand(operands[i], spare);
    if (!well_formed(operands[i]) || std::ssize(labels) != x.rank()) {
      return malformed();
    }
    if (Has(operands[i], '*')) broadcast_axes = std::max(broadcast_axes, spare);
    terms.push_back(Diagonals(b, {x, labels}));
    all_labels += labels;
  }
  std::string output = sides.size() == 2 ? sides[1] : ImplicitOutput(sides[0]);
  if (!well_formed(output)) return malformed();
  output = Expand(output, broadcast_axes);
  for (char label : output) {
    if (!Has(all_labels, label) || std::ranges::count(output, label) > 1) {
      return malformed();
    }
  }
  BroadcastTerms(b, terms);
  Term result = terms[0];
  for (size_t i = 1; i < terms.size(); ++i) {
    std::string needed = output;
    for (size_t j = i + 1; j < terms.size(); ++j) needed += terms[j].labels;
    result = Contract(b, result, terms[i], needed);
  }
  return Arrange(b, SumAllBut(b, result, output), output);
}

// Gaussian elimination with partial pivoting. The state is the matrix and the
// signed product of the pivots so far.
Values EliminateColumn(OpBuilder b, Value k, const Values& state) {
  Value matrix = state[0];
  const int64_t count = matrix.dim(0);
  const int64_t size = matrix.dim(1);
  Value rows = Along(b, b.Iota(size), 1, 3);
  const auto column_of = [&](Value x) {
    return b.Reshape(b.Gather(x, k, 2), {count, x.dim(1), 1});
  };
  Value candidates = b.Select(b.Less(rows, k), -1, b.Abs(column_of(matrix)));
  Value best = ArgExtreme(b, candidates, 1);
  Value is_best = b.Equal(rows, best);
  Value pivot_row = b.ReduceSum(b.Select(is_best, matrix, 0), {1});
  Value displaced = b.Reshape(b.Gather(matrix, k, 1), {count, 1, size});
  matrix = b.Select(is_best, displaced, matrix);
  Value pivot = column_of(pivot_row);
  Value factors =
      b.Div(column_of(matrix), b.Select(b.Equal(pivot, 0), 1, pivot));
  Value signed_pivot = b.Select(b.Equal(best, k), pivot, b.Neg(pivot));
  Value eliminated = b.Sub(matrix, b.Mul(factors, pivot_row));
  return {b.Select(b.Greater(rows, k), eliminated, 0),
          b.Mul(state[1], signed_pivot)};
}

Value Det(OpBuilder b, const Node& node) {
  Value x = node.input();
  const int64_t size = x.dim(-1);
  if (!RequireFloat(b, x, "the input") ||
      !Require(b, x.rank() >= 2 && x.dim(-2) == size,
               "needs square matrices, not shape ", ShapeToString(x.shape()))) {
    return {};
  }
  const Shape batch = Dims(x, 0, x.rank() - 2);
  Value matrices = b.Reshape(b.Widen(x), {ElementCount(batch), size, size});
  Value ones = b.Full({matrices.dtype(), {ElementCount(batch), 1, 1}}, 1);
  Value product = Recur(b, size, {matrices, ones}, EliminateColumn).Get(1);
  return b.Cast(b.Reshape(product, batch), x.dtype());
}

}  // namespace

OnnxOps LinearAlgebraOps() {
  return {
      {"Det", {1}, "", Det},
      {"Einsum", {1, 1024}, "equation:string", Einsum},
      {"Gemm",
       {2, 3},
       "alpha:float? beta:float? broadcast:int? transA:int? transB:int?",
       Gemm},
      {"MatMul", {2}, "", MatMul},
  };
}

}  // namespace benday::onnx_ops
