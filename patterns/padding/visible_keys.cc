// A key is hidden from a query that has a far higher term for another. So a row
// that hides all keys alike hides none.

#include "patterns/padding/visible_keys.h"

#include <cstddef>
#include <cstdint>
#include <limits>
#include <optional>
#include <string>

#include "absl/strings/str_cat.h"
#include "ops/op_builder.h"
#include "patterns/matchers.h"
#include "patterns/padding/vocabulary.h"
#include "patterns/relative_terms.h"

namespace benday::padding {
namespace {

// Several windows could multiply the terms in each layer.
constexpr size_t kMostTerms = 8;

// Such as a bias for relative positions, which is part of the scores.
bool IsLookedUp(Value value) {
  while (const Node* node = value.producer()) {
    if (!node->def().rearranges && !node->is(op::kGather) &&
        !node->is(op::kBroadcast)) {
      return false;
    }
    value = node->input();
  }
  return value.variable() != nullptr;
}

// The part of attention's mask that inputs decide.
struct KnownPart {
  Value source;                  // The terms, or the condition of a choice.
  const Node* choice = nullptr;  // Between a bias and a constant.
};

std::optional<KnownPart> FindKnownPart(const Probe& probe, Value mask) {
  mask = WithoutBroadcast(mask);
  if (probe.Varies(mask)) return KnownPart{mask};
  const Node* node = mask.producer();
  for (int i = 0; node != nullptr && i < 2; ++i) {
    if (node->is(op::kAdd) && IsLookedUp(node->input(i)) &&
        probe.Varies(node->input(1 - i))) {
      return KnownPart{WithoutBroadcast(node->input(1 - i))};
    }
    if (node->is(op::kSelect) && probe.Varies(node->input(0)) &&
        IsLookedUp(node->input(1 + i)) && node->input(2 - i).scalar()) {
      return KnownPart{WithoutBroadcast(node->input(0)), node};
    }
  }
  return std::nullopt;
}

// In the probe, with four axes.
Value TermsOf(Probe& probe, const KnownPart& part) {
  const OpBuilder b = probe.builder();
  Value terms = probe.Copy(part.source);
  if (part.choice != nullptr) {
    const auto side = [&](int input) {
      const Value x = part.choice->input(input);
      return b.Scalar(x.dtype(), x.scalar().value_or(0));
    };
    terms = b.Select(terms, side(1), side(2));
  }
  return WithRank(b, b.Widen(terms), 4);
}

double LowestOf(Value x) {
  return x.dtype() == DType::kF32 ? std::numeric_limits<float>::lowest()
                                  : std::numeric_limits<double>::lowest();
}

// As [B,1,1,T], the keys that are not far below `highest` in every row. The
// floor keeps -inf from seeming as high as the rest of its row.
Value NearTo(OpBuilder b, Value terms, Value highest) {
  const Value gaps = b.Sub(terms, b.Max(highest, LowestOf(terms)));
  return b.Not(b.LessEqual(b.ReduceMax(gaps, {1, 2}), -op::kHidingGap));
}

// A term that every query has in its row of a banded mask, or else -inf.
Value SeenByAll(OpBuilder b, Value terms, const Ints& band, int64_t queries) {
  if (band[0] > 1 - queries || band[1] < 0) {
    return b.Scalar(terms.dtype(), -std::numeric_limits<double>::infinity());
  }
  return b.Slice(terms, {0, 0, 1, 0}, {terms.dim(0), terms.dim(1), 1, 1});
}

// Whether each token sees a window around itself, which may be all padding.
bool SeesOwnWindow(const Node& attention, const Ints& band) {
  const int64_t queries = attention.input().dim(1);
  return !band.empty() && band[0] > 1 - queries && band[0] <= 0 &&
         band[1] >= 0 && attention.input(1).dim(1) == queries;
}

// The tokens of `queries`, [B,1,1,T], need only the keys near the highest term
// if they have that for their own. The same is asked of those keys, so that the
// layer before, in which they are queries too, needs no more.
Value KeysInWindows(OpBuilder b, Value terms, Value queries) {
  const Value own = b.SliceAxis(terms, 2, 1, 1);
  const Value highest = b.ReduceMax(own, {3});
  const Value near = NearTo(b, terms, highest);
  const Value may_be_blind =
      b.And(b.Or(queries, near), b.Not(b.Equal(own, highest)));
  const Value finite =
      NearTo(b, terms, b.Scalar(terms.dtype(), LowestOf(terms)));
  return b.Or(near, b.And(b.ReduceMax(may_be_blind, {1, 3}), finite));
}

// For a choice between relative terms and a filler. It may hide all keys from a
// padded query, which then weighs them all, so it matters which are read. As in
// windows, the same is asked of the keys.
std::optional<Elements> KeysOfChoice(Probe& probe, const Node& attention,
                                     const Elements& result) {
  const Node& choice = *attention.input(3).producer();
  const Value condition = WithoutBroadcast(choice.input(0));
  const int64_t count = attention.input().dim(1);
  if (!probe.Varies(condition) || attention.input(1).dim(1) != count ||
      condition.dim(-1) != count || result.terms.size() > kMostTerms) {
    return std::nullopt;
  }
  const OpBuilder b = probe.builder();
  const bool hides_if_true = choice.input(1).scalar().has_value();
  const std::string name =
      absl::StrCat("chosen keys", condition.id(), " ", hides_if_true);
  const Shape view = {attention.input().dim(0), count, 1, 1};
  Elements keys =
      probe.Map(probe.Resize(result, view), view, name, [&](Value flags) {
        Value sees = WithRank(b, probe.Copy(condition), 4);
        if (hides_if_true) sees = b.Not(sees);
        const Value seen =
            b.Reshape(b.ReduceMax(sees, {1, 2}), {sees.dim(0), 1, count, 1});
        const Value queries = b.Or(
            b.Reshape(b.Broadcast(flags, view), {view[0], 1, count, 1}), seen);
        const Value blind = b.And(queries, b.Not(b.ReduceMax(sees, {3})));
        return b.Reshape(b.Or(seen, b.ReduceMax(blind, {1, 2})), view);
      });
  probe.MarkAsClosed(keys, name);
  probe.MarkAsKeys(keys);
  return keys;
}

}  // namespace

std::optional<Elements> VisibleKeys(Probe& probe, const Node& attention,
                                    const Elements& result) {
  if (!RelativeTermsOf(attention).empty())
    return KeysOfChoice(probe, attention, result);
  const std::optional<KnownPart> part =
      FindKnownPart(probe, attention.input(3));
  if (!part || part->source.dim(-1) == 1) return std::nullopt;
  const OpBuilder b = probe.builder();
  const Ints band = attention.attrs().GetInts("band");
  const int64_t count = part->source.dim(-1);
  const Value named = part->choice ? part->choice->output() : part->source;
  const std::string name =
      absl::StrCat("keys", named.id(), ShapeToString(band));
  Elements keys;
  if (SeesOwnWindow(attention, band) && part->source.dim(-2) > 1 &&
      !result.is_all() && result.terms.size() <= kMostTerms) {
    const Shape view = {attention.input().dim(0), count, 1, 1};
    keys = probe.Map(probe.Resize(result, view), view, name, [&](Value flags) {
      const Value queries = b.Reshape(flags, {view[0], 1, 1, count});
      return b.Reshape(KeysInWindows(b, TermsOf(probe, *part), queries), view);
    });
    probe.MarkAsClosed(keys, name);
  } else {
    const Shape view = {part->source.dim(-4), count, 1, 1};
    keys = probe.Map(AllOf(view), view, name, [&](Value) {
      const Value terms = TermsOf(probe, *part);
      const Value highest =
          band.empty() ? b.ReduceMax(terms, {3})
                       : SeenByAll(b, terms, band, attention.input().dim(1));
      return b.Reshape(NearTo(b, terms, highest), view);
    });
  }
  probe.MarkAsKeys(keys);
  return keys;
}

}  // namespace benday::padding
