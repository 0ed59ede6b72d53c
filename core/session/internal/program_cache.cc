#include "core/session/internal/program_cache.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <set>
#include <utility>
#include <variant>

namespace benday {
namespace {

// Whatever they cost: a step and a validation, each with a short last batch.
constexpr size_t kAlwaysKept = 4;

size_t HashOf(Session::TaskId task, const TensorMap& inputs) {
  constexpr size_t kFactor = 0x9E3779B97F4A7C15;
  size_t hash = task;
  for (const auto& [name, tensor] : inputs) {
    for (const int64_t size : tensor.shape()) hash = hash * kFactor + size;
  }
  return hash;
}

void AddTensors(const ModelGraph& graph, std::set<const void*>& addresses) {
  for (const Initializer& stored : graph.initializers) {
    addresses.insert(stored.tensor.data());
  }
  for (const ModelNode& node : graph.nodes) {
    for (const auto& [name, value] : node.attrs) {
      if (const auto* tensor = std::get_if<Tensor>(&value)) {
        addresses.insert(tensor->data());
      }
    }
    for (const ModelGraph* inner : node.Subgraphs()) {
      AddTensors(*inner, addresses);
    }
  }
}

int64_t BytesOf(const CompiledTask& code, const Model& model) {
  std::set<const void*> counted;
  AddTensors(model.graph, counted);
  int64_t bytes = code.executable->held_bytes();
  for (const auto& [name, input] : code.signature) {
    if (input.has_data() && counted.insert(input.data()).second) {
      bytes += input.bytes();
    }
  }
  if (code.counter != nullptr) bytes += code.counter->HeldBytes(counted);
  if (code.recognized.use_count() == 1) {
    bytes += code.recognized->program.graph->HeldBytes(counted);
  }
  return bytes + code.program.graph->HeldBytes(counted);
}

}  // namespace

Compiled* ProgramCache::Find(Session::TaskId task, const TensorMap& inputs,
                             absl::FunctionRef<Ints(const Graph&)> count) {
  std::optional<Ints> extents;  // Programs of one signature count alike.
  for (const Entry& entry : std::ranges::equal_range(
           entries_, HashOf(task, inputs), {}, &Entry::hash)) {
    const BoundTask& bound = entry.compiled->bound;
    if (entry.compiled->task != task || !bound.Accepts(inputs)) continue;
    if (const Region& counter = bound.code().counter) {
      if (!extents) extents = count(*counter);
      if (*extents != bound.code().extents) continue;
    }
    return entry.compiled.get();
  }
  return nullptr;
}

std::shared_ptr<const RecognizedTask> ProgramCache::FindRecognized(
    Session::TaskId task, const TensorMap& inputs) const {
  for (const Entry& entry : std::ranges::equal_range(
           entries_, HashOf(task, inputs), {}, &Entry::hash)) {
    const BoundTask& bound = entry.compiled->bound;
    if (entry.compiled->task == task && bound.Accepts(inputs))
      return bound.code().recognized;
  }
  return nullptr;
}

Compiled* ProgramCache::Add(Compiled compiled, const Model& model) {
  const CompiledTask& code = compiled.bound.code();
  const size_t hash = HashOf(compiled.task, code.signature);
  const int64_t bytes = BytesOf(code, model);
  bytes_ += bytes;
  while (bytes_ > max_bytes_ && entries_.size() >= kAlwaysKept) {
    const auto victim =
        entries_.begin() + static_cast<int64_t>(random_() % entries_.size());
    bytes_ -= victim->bytes;
    entries_.erase(victim);
  }
  const auto added = entries_.insert(
      std::ranges::lower_bound(entries_, hash, {}, &Entry::hash),
      {hash, bytes, std::make_unique<Compiled>(std::move(compiled))});
  return added->compiled.get();
}

void ProgramCache::Clear() {
  entries_.clear();
  bytes_ = 0;
}

}  // namespace benday
