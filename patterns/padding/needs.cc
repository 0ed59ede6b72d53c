// One walk from the results to the inputs. An op without a rule needs all of
// its operands, so a rule can only be missed, and never guessed.

#include "patterns/padding/needs.h"

#include <algorithm>
#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"
#include "core/ir/op.h"
#include "ops/composites/vocabulary.h"
#include "patterns/matchers.h"
#include "patterns/padding/visible_keys.h"
#include "patterns/relative_terms.h"

namespace benday::padding {
namespace {

Value WithoutFactor(Value x) {
  const Node* node = x.producer();
  const bool scales = node != nullptr &&
                      (node->is(op::kMul) || node->is(op::kDiv)) &&
                      node->input(1).scalar();
  return scales ? node->input(0) : x;
}

// Whether `y` is `x` with its tokens and its heads in each other's place.
bool SwapsHeads(Value y, Value x) {
  const Node* node = y.producer();
  return node != nullptr && node->is(op::kTranspose) && node->input() == x &&
         node->attrs().GetInts("perm") == Ints{0, 2, 1, 3};
}

class Walk {
 public:
  Walk(const Graph& graph, const Sequences& sequences, Probe& probe)
      : sequences_(sequences),
        probe_(probe),
        b_(probe.builder()),
        needs_(graph.value_count()) {
    for (const Result& result : graph.results()) {
      needs_[result.value.id()] = AllOf(result.value.shape());
    }
    for (const Node* node = graph.last_node(); node != nullptr;
         node = node->previous()) {
      Visit(*node);
    }
  }

  Needs needs() && { return std::move(needs_); }

 private:
  void Visit(const Node& node) {
    const auto is_empty = [](Value value) { return value.size() == 0; };
    std::optional<Elements> out;
    bool has_rule = !node.def().can_fail && !node.def().collective &&
                    std::ranges::none_of(node.inputs(), is_empty) &&
                    std::ranges::none_of(node.outputs(), is_empty);
    for (const Value output : node.outputs()) {
      const std::optional<Elements>& need = needs_[output.id()];
      if (!need) continue;
      has_rule = has_rule && output.rank() == node.output().rank() &&
                 (!out || BroadcastShapes(out->view, need->view));
      if (has_rule) out = out ? probe_.Union(*out, *need) : *need;
    }
    if (has_rule && !out && (node.def().rearranges || node.def().elementwise))
      return;
    if (node.is(op::kAttention)) CoverRelativeTerms(node);
    for (int i = covered_.contains(&node) ? 1 : 0; i < node.input_count();
         ++i) {
      const Value input = node.input(i);
      std::optional<Elements>& need = needs_[input.id()];
      if (need && need->is_all()) continue;
      std::optional<Elements> more;
      if (has_rule && out && input.producer() != nullptr) {
        more = OfInput(node, i, *out);
      }
      if (!more) more = AllOf(input.shape());
      need = need ? probe_.Union(*need, *more) : *std::move(more);
    }
  }

  // A term's row for a query or a key counts only if attention needs that
  // token. So where it multiplies the very same ones, it adds no needs.
  void CoverRelativeTerms(const Node& attention) {
    for (const auto [product, of_keys] : RelativeTermsOf(attention)) {
      const Value tokens = attention.input(of_keys ? 1 : 0);
      const Value factor = product->input(0);
      const Value source = WithoutFactor(BeforeReshapes(factor));
      if ((SwapsHeads(source, tokens) || SwapsHeads(tokens, source)) &&
          tokens.dim(2) == attention.input().dim(2) &&
          factor.dim(-1) == tokens.dim(3) &&
          product->output().size() / product->output().dim(-1) ==
              tokens.size() / tokens.dim(3)) {
        covered_.insert(product);
      }
    }
  }

  std::optional<Elements> OfInput(const Node& node, int i,
                                  const Elements& out) {
    const OpDef& def = node.def();
    const Shape& shape = node.input(i).shape();
    if (def.elementwise) return probe_.Unbroadcast(Chosen(node, i, out), shape);
    if (node.is(op::kMatMul)) return OfFactor(node, i, out);
    if (node.is(op::kAttention) && i < 3) {
      return i == 0 ? WholeRows(out) : VisibleKeys(probe_, node, out);
    }
    if (node.is(op::kConcat)) return OfPart(node, i, out);
    if (i > 0) return std::nullopt;
    if (node.is(op::kCrossEntropy)) return LabelledRows(node, out);
    if (def.reduces || node.is(op::kBroadcast) || node.is(op::kDropout) ||
        node.is(op::kStopGradient)) {
      return probe_.Unbroadcast(out, shape);
    }
    if ((def.rowwise || node.is(op::kRotary)) && !shape.empty() &&
        out.view.size() == shape.size()) {
      return WholeRows(out);
    }
    if (node.is(op::kReshape)) {
      return probe_.Reshape(out, node.output().shape(), shape);
    }
    if (node.is(op::kTranspose)) {
      const Ints perm = node.attrs().GetInts("perm");
      Ints inverse = AllAxes(node.input().rank());
      std::ranges::sort(inverse, {}, [&](int64_t axis) { return perm[axis]; });
      return probe_.Transpose(out, inverse);
    }
    if (node.is(op::kSlice)) return Sliced(node, out);
    if (node.is(op::kGather)) return Gathered(node);
    return std::nullopt;
  }

  Elements WholeRows(const Elements& elements) {
    Shape view = elements.view;
    view.back() = 1;
    return probe_.Resize(elements, view);
  }

  // Whether it may be a mask of tokens.
  bool IsMask(Value value) const {
    return probe_.Varies(value) && value.size() <= sequences_.most_tokens;
  }

  // Those of `elements` for which `test` holds of a mask that broadcasts.
  Elements Where(const Elements& elements, Value mask, std::string_view name,
                 absl::FunctionRef<Value(Value)> test) {
    return probe_.Map(
        elements, *BroadcastShapes(elements.view, mask.shape()),
        absl::StrCat(name, mask.id(), ShapeToString(elements.view)),
        [&](Value flags) { return b_.And(flags, test(probe_.Copy(mask))); });
  }

  Value IsNotZero(Value x) const { return b_.Not(b_.Equal(x, 0)); }

  // Leaves out what a mask discards.
  Elements Chosen(const Node& node, int i, const Elements& out) {
    const bool multiplies = node.is(op::kMul) || node.is(op::kAnd);
    if (!multiplies && !(node.is(op::kSelect) && i > 0)) return out;
    const Value mask = WithoutBroadcast(node.input(multiplies ? 1 - i : 0));
    if (!IsMask(mask)) return out;
    if (i == 2) {
      return Where(out, mask, "zero", [&](Value x) { return b_.Not(x); });
    }
    return Where(out, mask, "not zero", [&](Value x) { return IsNotZero(x); });
  }

  Elements LabelledRows(const Node& node, const Elements& out) {
    const Value labels = node.input(1);
    Elements rows = out;
    if (IsMask(labels)) {
      rows = Where(out, labels, "label",
                   [&](Value x) { return b_.GreaterEqual(x, 0); });
    }
    rows.view.push_back(1);
    return rows;
  }

  std::optional<Elements> OfFactor(const Node& node, int i,
                                   const Elements& out) {
    if (node.attrs().GetBool("transpose_a")) return std::nullopt;
    const Value left = node.input(0);
    if (i == 0) return probe_.Unbroadcast(WholeRows(out), left.shape());
    if (!IsMask(left) || node.attrs().GetBool("transpose_b")) {
      return std::nullopt;
    }
    // A weighted mean of tokens.
    const int rank = node.output().rank();
    const Elements weighted = Where(AllOf(out.view), left, "not zero",
                                    [&](Value x) { return IsNotZero(x); });
    return probe_.Unbroadcast(
        WholeRows(probe_.Transpose(weighted, SwapLastTwo(rank))),
        node.input(1).shape());
  }

  Elements OfPart(const Node& concat, int i, const Elements& out) {
    const int64_t axis = concat.attrs().GetInt("axis");
    if (out.view[axis] == 1) return out;
    int64_t start = 0;
    for (int j = 0; j < i; ++j) start += concat.input(j).dim(axis);
    Shape view = out.view;
    view[axis] = concat.input(i).dim(axis);
    return probe_.Map(out, view, absl::StrCat("part", concat.id(), " ", i),
                      [&](Value flags) {
                        return b_.SliceAxis(flags, axis, start, view[axis]);
                      });
  }

  Elements Sliced(const Node& slice, const Elements& out) {
    const Value x = slice.input();
    Ints starts = slice.attrs().GetInts("starts");
    Ints steps = slice.attrs().GetInts("steps");
    Shape part = out.view, view = out.view;
    bool changes = false;
    for (int axis = 0; axis < x.rank(); ++axis) {
      const int64_t size = slice.output().dim(axis);
      const bool has_tokens =
          axis + 1 < x.rank() && sequences_.lengths.contains(x.dim(axis));
      if ((size < x.dim(axis) || starts[axis] != 0) &&
          (has_tokens || view[axis] > 1)) {
        part[axis] = size;
        view[axis] = x.dim(axis);
        changes = true;
      } else {
        starts[axis] = 0;
        steps[axis] = 1;
      }
    }
    if (!changes) return out;
    const std::string name = absl::StrCat(
        "slice", ShapeToString(out.view), ShapeToString(part),
        ShapeToString(view), ShapeToString(starts), ShapeToString(steps));
    return probe_.Map(out, view, name, [&](Value flags) {
      return b_.Unslice(b_.Broadcast(flags, part), starts, view, steps);
    });
  }

  // Such as the last token of each text, or the masked ones.
  std::optional<Elements> Gathered(const Node& gather) {
    const Value x = gather.input(0), indices = gather.input(1);
    const int64_t axis = gather.attrs().GetInt("axis");
    if (!probe_.IsKnown(indices) || axis + 1 == x.rank() ||
        std::max(x.dim(axis), indices.size()) > sequences_.most_tokens) {
      return std::nullopt;
    }
    Shape view(x.rank(), 1);
    view[axis] = x.dim(axis);
    return probe_.Map(
        AllOf(view), view, absl::StrCat("gather", gather.id()), [&](Value) {
          return b_.Reshape(
              b_.Scatter(b_.Full({DType::kBool, {view[axis]}}, 0),
                         probe_.Copy(indices),
                         b_.Full({DType::kBool, indices.shape()}, 1), 0,
                         "assign"),
              view);
        });
  }

  const Sequences& sequences_;
  Probe& probe_;
  OpBuilder b_;
  Needs needs_;
  std::set<const Node*> covered_;  // Products whose first factor adds no needs.
};

}  // namespace

Sequences::Sequences(const Graph& graph) {
  for (const Node* node : graph.nodes()) {
    if (!node->is(op::kAttention)) continue;
    for (const Value x : {node->input(0), node->input(1)}) {
      lengths.insert(x.dim(1));
      most_tokens = std::max(most_tokens, x.dim(0) * x.dim(1));
    }
  }
}

Needs FindNeeds(const Graph& graph, const Sequences& sequences, Probe& probe) {
  return Walk(graph, sequences, probe).needs();
}

}  // namespace benday::padding
