// A causal or windowed mask is a square that repeats a few rows, each between
// two diagonals. Its formula is followed with those rows in place of the
// square, so it does not matter how a model has written it.

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <iterator>
#include <map>
#include <optional>
#include <ranges>
#include <utility>
#include <vector>

#include "ops/op_builder.h"
#include "patterns/matchers.h"
#include "patterns/padding/vocabulary.h"
#include "patterns/recognize/rules.h"

namespace benday::recognize {
namespace {

constexpr size_t kMostRows = 3;
constexpr int kMaxDepth = 32;

// By the first diagonal that each row holds for. A diagonal is a key's position
// less the query's.
using Rows = std::map<int64_t, Value>;

// Whole numbers: first + down * query + across * key.
struct Ramp {
  double first;
  double down;
  double across;
};

class Square {
 public:
  Square(OpBuilder b, Value mask)
      : b_(b), queries_(mask.dim(-2)), keys_(mask.dim(-1)) {}

  // Empty if `x` has no such form.
  Rows RowsOf(Value x, int depth = 0) {
    if (x.dim(-2) == 1) return {{lowest(), x}};
    if (depth > kMaxDepth) return {};
    if (!known_.contains(x.id())) {
      Rows rows = Follow(x, depth + 1);
      known_[x.id()] = rows.size() <= kMostRows ? std::move(rows) : Rows();
    }
    return known_[x.id()];
  }

 private:
  int64_t lowest() const { return 1 - queries_; }

  bool IsOneSquare(Value x) const { return x.size() == x.dim(-2) * x.dim(-1); }

  static bool KeepsSquare(const Node& node) {
    return node.is(op::kReshape) &&
           node.input().dim(-1) == node.output().dim(-1) &&
           node.input().dim(-2) == node.output().dim(-2);
  }

  Rows Follow(Value x, int depth) {
    const Node* node = x.producer();
    if (node == nullptr) return OfConstant(x, x, 0);
    if (node->is(op::kSlice)) return OfSlice(*node);
    if (node->is(op::kBroadcast)) return RowsOf(node->input(), depth);
    if (KeepsSquare(*node)) {
      Rows rows = RowsOf(node->input(), depth);
      for (auto& [diagonal, row] : rows) {
        row =
            b_.Reshape(b_.Broadcast(row, OneRowOf(node->input())), OneRowOf(x));
      }
      return rows;
    }
    if (node->is(op::kLess) || node->is(op::kLessEqual)) {
      if (Rows rows = OfComparison(*node); !rows.empty()) return rows;
    }
    return node->def().elementwise ? OfElementwise(x, depth) : Rows();
  }

  static Shape OneRowOf(Value x) {
    Shape shape = x.shape();
    shape.end()[-2] = 1;
    return shape;
  }

  Rows OfElementwise(Value x, int depth) {
    const Node& node = *x.producer();
    std::vector<Rows> operands;
    Rows rows;
    for (const Value input : node.inputs()) {
      const Rows& own = operands.emplace_back(RowsOf(input, depth));
      if (own.empty()) return {};
      rows.insert(own.begin(), own.end());
    }
    for (auto& [diagonal, row] : rows) {
      Values inputs;
      for (const Rows& own : operands)
        inputs.push_back(std::prev(own.upper_bound(diagonal))->second);
      row = b_.builder().Clone(node, inputs).Get(x.index());
    }
    return rows;
  }

  // Models cut their mask out of one for the longest sequence.
  Rows OfSlice(const Node& slice) const {
    const Ints starts = slice.attrs().GetInts("starts");
    const Ints steps = slice.attrs().GetInts("steps");
    if (steps.end()[-2] != 1 || steps.back() != 1) return {};
    const Value whole = slice.input();
    return OfConstant(slice.output(), whole,
                      starts.end()[-2] * whole.dim(-1) + starts.back());
  }

  // For an `x` that lies in `whole` from the element `corner` on.
  Rows OfConstant(Value x, Value whole, int64_t corner) const {
    const Tensor* square = whole.constant();
    if (square == nullptr || !square->has_data() || !IsOneSquare(whole) ||
        x.dim(-1) != keys_)
      return {};
    const int64_t stride = whole.dim(-1);
    const int64_t width = ByteWidth(x.dtype());
    const auto* bytes = static_cast<const std::byte*>(square->data());
    for (int64_t query = 1; query < queries_; ++query) {
      const std::byte* row = bytes + (corner + query * stride) * width;
      if (!std::equal(row + width, row + keys_ * width, row - stride * width))
        return {};
    }
    const auto on = [&](int64_t diagonal) {
      return square->DoubleAt(corner +
                              (diagonal < 0 ? -diagonal * stride : diagonal));
    };
    Rows rows;
    for (int64_t d = lowest(); d < keys_ && rows.size() <= kMostRows; ++d) {
      if (d == lowest() || on(d) != on(d - 1))
        rows[d] = b_.Scalar(x.dtype(), on(d));
    }
    return rows;
  }

  Rows OfComparison(const Node& less) const {
    const std::optional<Ramp> gap = Combined(less, -1, 0);
    if (!gap || std::abs(gap->across) != 1 || gap->down != -gap->across)
      return {};
    // It holds where across * diagonal is below this.
    const auto bound =
        static_cast<int64_t>(-gap->first) + (less.is(op::kLessEqual) ? 1 : 0);
    const bool holds_first = gap->across > 0;
    const int64_t change = holds_first ? bound : 1 - bound;
    Rows rows = {{lowest(), b_.Scalar(DType::kBool, holds_first ? 1 : 0)}};
    if (change < keys_)
      rows[std::max(change, lowest())] =
          b_.Scalar(DType::kBool, holds_first ? 0 : 1);
    return rows;
  }

  std::optional<Ramp> Combined(const Node& node, double sign, int depth) const {
    const std::optional<Ramp> x = RampOf(node.input(0), depth + 1);
    const std::optional<Ramp> z = x ? RampOf(node.input(1), depth + 1) : x;
    if (!x || !z) return std::nullopt;
    return Ramp{x->first + sign * z->first, x->down + sign * z->down,
                x->across + sign * z->across};
  }

  std::optional<Ramp> RampOf(Value x, int depth) const {
    constexpr int kDeepest = 6;
    constexpr double kLargest = 1 << 30;
    if (x.dtype() != DType::kI64 || !IsOneSquare(x) || depth > kDeepest)
      return std::nullopt;
    if (const Node* node = x.producer()) {
      if (node->is(op::kBroadcast) || KeepsSquare(*node))
        return RampOf(node->input(), depth + 1);
      if (!node->is(op::kAdd) && !node->is(op::kSub)) return std::nullopt;
      return Combined(*node, node->is(op::kAdd) ? 1 : -1, depth);
    }
    const Tensor* given = x.constant();
    if (given == nullptr || !given->has_data()) return std::nullopt;
    const double first = given->DoubleAt(0);
    const int64_t width = x.dim(-1);
    const Ramp ramp = {first,
                       x.dim(-2) > 1 ? given->DoubleAt(width) - first : 0,
                       width > 1 ? given->DoubleAt(1) - first : 0};
    for (int64_t i = 0; i < x.size(); ++i) {
      const auto [query, key] = std::div(i, width);
      const double element = given->DoubleAt(i);
      if (std::abs(element) > kLargest ||
          element != first + ramp.down * static_cast<double>(query) +
                         ramp.across * static_cast<double>(key)) {
        return std::nullopt;
      }
    }
    return ramp;
  }

  OpBuilder b_;
  int64_t queries_;
  int64_t keys_;
  std::map<int, Rows> known_;
};

// Whether a row is a constant that counts as `truth`, in any shape and type.
bool IsAll(Value row, bool truth) {
  const Node* node = row.producer();
  if (node != nullptr &&
      (node->is(op::kReshape) || node->is(op::kBroadcast) ||
       (node->is(op::kCast) && row.dtype() == DType::kBool))) {
    return IsAll(node->input(), truth);
  }
  const std::optional<double> value = row.scalar();
  return value && (*value != 0) == truth;
}

Value WholeRow(OpBuilder b, Value mask, Rows::const_iterator row) {
  return b.Broadcast(row->second, {mask.dim(0), mask.dim(1), 1, mask.dim(3)});
}

// Where nothing is before the band or after it, any row will do.
BandedMask AroundRow(OpBuilder b, Value mask, const Rows& rows,
                     Rows::const_iterator within) {
  const auto next = std::next(within);
  const auto after = next == rows.end() ? rows.begin() : next;
  const auto before = within == rows.begin() ? after : std::prev(within);
  return {b.Concat({WholeRow(b, mask, before), WholeRow(b, mask, within),
                    WholeRow(b, mask, after)},
                   2),
          {within->first, next == rows.end() ? mask.dim(3) : next->first - 1}};
}

}  // namespace

std::optional<BandedMask> MaskForBand(OpBuilder b, Value mask, Value condition,
                                      bool within) {
  if (condition.dim(-2) <= 1 || condition.dim(-1) <= 1) return std::nullopt;
  Square square(b, mask);
  const Rows sides = square.RowsOf(condition);
  const Rows rows = square.RowsOf(mask);
  const auto is = [](bool value) {
    return [value](const auto& side) { return IsAll(side.second, value); };
  };
  const auto band = std::ranges::find_if(sides, is(within));
  if (band == sides.end() ||
      std::ranges::count_if(sides, is(!within)) + 1 != std::ssize(sides) ||
      !std::ranges::equal(std::views::keys(sides), std::views::keys(rows))) {
    return std::nullopt;
  }
  const auto row = rows.find(band->first);
  // It has one row for each side.
  if (std::distance(rows.begin(), row) > 1 ||
      std::distance(row, rows.end()) > 2)
    return std::nullopt;
  return AroundRow(b, mask, rows, row);
}

Value Band(OpBuilder b, const Node& attention) {
  Values inputs = attention.inputs();
  Attributes attrs = attention.attrs();
  Value& mask = inputs[3];
  if (attrs.Has("band") || attrs.GetBool(op::kTrims) ||
      mask.dim(2) <= int64_t{kMostRows} || mask.dim(3) <= 1 ||
      mask.size() == 0) {
    return {};
  }
  const Rows rows = Square(b, mask).RowsOf(mask);
  if (rows.empty()) {  // The kernel can still find the keys that it hides.
    attrs.Set(op::kTrims, 1);
  } else if (rows.size() == 1) {
    mask = WholeRow(b, mask, rows.begin());
  } else {
    const BandedMask banded =
        AroundRow(b, mask, rows, std::prev(rows.end(), 2));
    attrs.Set("band", banded.band);
    mask = banded.rows;
  }
  return b.Emit(op::kAttention, inputs, attrs);
}

}  // namespace benday::recognize
