#include "frontend/rows/row_layouts.h"

#include <algorithm>
#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "frontend/rows/row_flow.h"
#include "ops/vocabulary.h"

namespace benday {
namespace {

using Role = BatchAxis::Role;
using Entry = TensorMap::value_type;

const ValueInfo* Declared(const BatchAxis& axis, const std::string& name) {
  const auto found = std::ranges::find(axis.inputs(), name, &ValueInfo::name);
  return found == axis.inputs().end() ? nullptr : &*found;
}

// The array that is surest to have rows, or null.
const Entry* FindLeader(const BatchAxis& axis, const TensorMap& batch) {
  const Entry* leader = nullptr;
  int best = 0;
  for (const ValueInfo& input : axis.inputs()) {
    const auto given = batch.find(input.name);
    if (given == batch.end() || given->second.shape().empty()) continue;
    const Role role = axis.RoleOf(input);
    int rank = role == Role::kShared ? 1 : 2;
    // An array of a fixed batch's size may have that size by chance.
    if (role == Role::kRows) {
      rank = given->second.shape()[0] == axis.fixed_size() ? 3 : 4;
    }
    if (rank <= best) continue;
    best = rank;
    leader = &*given;
  }
  return leader;
}

class LayoutFinder {
 public:
  LayoutFinder(const BatchAxis& axis, const TensorMap& batch,
               const RowEvidence& evidence, const Entry& leader)
      : axis_(axis),
        batch_(batch),
        evidence_(evidence),
        leader_(leader),
        rows_(leader.second.shape()[0]) {}

  absl::StatusOr<RowLayout> Find() const {
    RowLayout layout = {rows_};
    for (const auto& [name, tensor] : batch_) {
      ABSL_ASSIGN_OR_RETURN(const bool shared, IsShared(name, tensor));
      if (shared) {
        layout.shared.insert(name);
      } else if (tensor.shape()[0] != rows_) {
        return Invalid("'", leader_.first, "' has ", rows_, " rows, but '",
                       name, "' has ", tensor.shape()[0], " rows");
      }
    }
    return layout;
  }

 private:
  bool IsDeclaredShared(const std::string& name, const Tensor& tensor) const {
    if (tensor.shape().empty()) return true;
    const ValueInfo* input = Declared(axis_, name);
    if (input == nullptr || name == leader_.first ||
        axis_.RoleOf(*input) != Role::kShared) {
      return false;
    }
    const Dim* first = FirstDim(*input);
    return first != nullptr &&
           (!first->is_fixed() || first->size == tensor.shape()[0]);
  }

  absl::StatusOr<bool> IsShared(const std::string& name,
                                const Tensor& tensor) const {
    if (IsDeclaredShared(name, tensor)) return true;
    const ValueInfo* input = Declared(axis_, name);
    if (input == nullptr || name == leader_.first || !evidence_.trace ||
        evidence_.labels.contains(name)) {
      return false;
    }
    const int64_t length = tensor.shape()[0];
    const Role role = axis_.RoleOf(*input);
    if (length == 1 && rows_ == 1) return false;  // Either will do.
    if (role != Role::kRows && evidence_.shared.contains({name, length}))
      return true;
    if (length == axis_.fixed_size()) {
      return length != rows_ && ClashesWithRows(name);
    }
    if (role == Role::kRows || role == Role::kShared) return false;

    // The model must work with this array whole and the others cut.
    const absl::StatusOr<TracedModel> whole = Trace(SameAxisAs(*input));
    if (!whole.ok()) return false;
    if (length != rows_) return true;
    if (!whole->Find(name)) return false;
    if (!Trace({}).ok()) return true;
    if (role == Role::kUnknown &&
        (!ClashesWithRows(name) || CountsRows(*whole))) {
      return false;
    }
    return Invalid(
        "'", name, "' is as long as '", leader_.first,
        "', but the model does not tie their first axes, so it is ",
        "unclear whether it has rows; give the two axes one name if ",
        "it has, or else a fixed size");
  }

  // A loss that pairs the rows of two inputs numbers them, for its labels.
  bool CountsRows(const TracedModel& traced) const {
    const int64_t rows = OtherRows();
    return std::ranges::any_of(traced.graph().nodes(), [&](const Node* node) {
      return node->is(op::kIota) && node->output().size() == rows;
    });
  }

  // A number that no axis of the batch has, unless the model fixes it.
  int64_t OtherRows() const {
    int64_t rows = 2;
    while (std::ranges::any_of(batch_, [&](const Entry& entry) {
      return std::ranges::count(entry.second.shape(), rows) > 0;
    })) {
      ++rows;
    }
    return axis_.fixed_size().value_or(rows);
  }

  std::set<std::string> SameAxisAs(const ValueInfo& input) const {
    std::set<std::string> names = {input.name};
    const Dim* own = FirstDim(input);
    for (const ValueInfo& other : axis_.inputs()) {
      const Dim* first = FirstDim(other);
      if (own != nullptr && first != nullptr && !own->symbol.empty() &&
          first->symbol == own->symbol) {
        names.insert(other.name);
      }
    }
    return names;
  }

  // With other rows than the batch has, in all that may have them but `whole`.
  absl::StatusOr<TracedModel> Trace(const std::set<std::string>& whole) const {
    TensorMap inputs = batch_;
    for (auto& [name, tensor] : inputs) {
      if (whole.contains(name) || IsDeclaredShared(name, tensor) ||
          tensor.shape()[0] != rows_) {
        continue;
      }
      ABSL_ASSIGN_OR_RETURN(tensor, WithRows(tensor, OtherRows()));
    }
    return evidence_.trace(inputs);
  }

  // Whether the model lines its first axis up with another than the batch's.
  bool ClashesWithRows(const std::string& name) const {
    const int64_t rows = OtherRows();
    if (rows == 1) return true;  // It broadcasts.
    const absl::StatusOr<TracedModel> traced = Trace({});
    if (!traced.ok()) return false;
    const auto mixes = [&](const std::set<std::string>& inputs) {
      return std::ranges::count(
          FollowRows(*evidence_.registry, traced->graph(), inputs, rows),
          RowFlow::Kind::kMixed, &RowFlow::kind);
    };
    return mixes({leader_.first, name}) > mixes({leader_.first});
  }

  const BatchAxis& axis_;
  const TensorMap& batch_;
  const RowEvidence& evidence_;
  const Entry& leader_;
  const int64_t rows_;
};

}  // namespace

absl::StatusOr<RowLayout> FindRowLayout(const BatchAxis& axis,
                                        const TensorMap& batch,
                                        const RowEvidence& evidence) {
  const Entry* leader = FindLeader(axis, batch);
  // Names that the model lacks are refused later, with those that it needs.
  for (const Entry& entry : batch) {
    if (leader == nullptr && !entry.second.shape().empty()) leader = &entry;
  }
  if (leader != nullptr) {
    return LayoutFinder(axis, batch, evidence, *leader).Find();
  }
  RowLayout layout = {1};
  for (const auto& [name, tensor] : batch) layout.shared.insert(name);
  return layout;
}

int64_t CountRows(const BatchAxis& axis, const TensorMap& batch) {
  const Entry* leader = FindLeader(axis, batch);
  return leader != nullptr ? leader->second.shape()[0] : 1;
}

}  // namespace benday
