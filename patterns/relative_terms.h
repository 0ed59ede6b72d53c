// The terms that some models, such as DeBERTa, add to attention's scores: each
// token's products with a table of distances, from which a pair takes its own.

#ifndef BENDAY_PATTERNS_RELATIVE_TERMS_H_
#define BENDAY_PATTERNS_RELATIVE_TERMS_H_

#include <vector>

#include "core/ir/graph.h"
#include "ops/composites/vocabulary.h"
#include "patterns/matchers.h"

namespace benday {

struct RelativeTerm {
  const Node* product;  // Its first factor has a row for each token.
  bool of_keys;         // Rather than of queries.
};

namespace internal {

inline bool AddRelativeTerms(Value x, bool of_keys, int depth,
                             std::vector<RelativeTerm>& terms) {
  const Node* node = x.producer();
  if (node == nullptr || depth == 0 || !x.has_one_use()) return false;
  const auto add = [&](int input, bool transposed = false) {
    const Value part = node->input(input);
    return part.size() == x.size() &&
           part.dim(-1) == x.dim(transposed ? -2 : -1) &&
           part.dim(-2) == x.dim(transposed ? -1 : -2) &&
           AddRelativeTerms(part, of_keys != transposed, depth - 1, terms);
  };
  if (node->is(op::kTakeFromRows)) {
    const Node* product = SoleProducer(*node, 0, op::kMatMul);
    terms.push_back({product, of_keys});
    return product != nullptr && !product->attrs().GetBool("transpose_a");
  }
  if (node->is(op::kTranspose)) {
    return node->attrs().GetInts("perm") == SwapLastTwo(x.rank()) &&
           add(0, /*transposed=*/true);
  }
  if (node->is(op::kAdd) || node->is(op::kMul) || node->is(op::kDiv)) {
    if (node->input(1).scalar()) return add(0);
    if (node->is(op::kDiv)) return false;
    if (node->input(0).scalar()) return add(1);
    return node->is(op::kAdd) && add(0) && add(1);
  }
  return node->is(op::kReshape) && add(0);
}

}  // namespace internal

// Empty unless `scores` is a scaled sum of such terms, which nothing else
// reads.
inline std::vector<RelativeTerm> RelativeTermsOf(Value scores) {
  constexpr int kMaxDepth = 10;
  std::vector<RelativeTerm> terms;
  if (!internal::AddRelativeTerms(scores, false, kMaxDepth, terms)) return {};
  return terms;
}

// Those in an attention's mask, if that selects between them and a filler.
inline std::vector<RelativeTerm> RelativeTermsOf(const Node& attention) {
  const Node* choice = SoleProducer(attention, 3, op::kSelect);
  const Value q = attention.input(0);
  const Shape scores = {q.dim(0), q.dim(2), q.dim(1),
                        attention.input(1).dim(1)};
  for (int side = 1; choice != nullptr && side <= 2; ++side) {
    const Value filler = choice->input(3 - side);
    if (choice->input(side).shape() == scores &&
        filler.scalar().value_or(0) <= op::kAboveFillers) {
      return RelativeTermsOf(choice->input(side));
    }
  }
  return {};
}

}  // namespace benday

#endif  // BENDAY_PATTERNS_RELATIVE_TERMS_H_
