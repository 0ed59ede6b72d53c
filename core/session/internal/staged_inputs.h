// The inputs of one call, and what its stages have added to them.

#ifndef BENDAY_CORE_SESSION_INTERNAL_STAGED_INPUTS_H_
#define BENDAY_CORE_SESSION_INTERNAL_STAGED_INPUTS_H_

#include <algorithm>
#include <cstdint>
#include <optional>

#include "core/base/tensor.h"

namespace benday {

// Most calls have no stage, and then nothing is copied.
class StagedInputs {
 public:
  explicit StagedInputs(const TensorMap& given) : given_(given) {}

  const TensorMap& all() const { return own_ ? *own_ : given_; }

  // The same, as a map that later calls of Add() change.
  TensorMap& Growing() { return own_ ? *own_ : own_.emplace(given_); }

  void Add(const TensorMap& results, int64_t arena_bytes) {
    for (const auto& [name, tensor] : results) {
      Growing()[name] = tensor;
      result_bytes_ += tensor.bytes();
    }
    arena_bytes_ = std::max(arena_bytes_, arena_bytes);
  }

  // The working memory of the call, given its last program's.
  int64_t BytesWith(int64_t arena_bytes) const {
    return std::max(arena_bytes_, arena_bytes) + result_bytes_;
  }

 private:
  const TensorMap& given_;
  std::optional<TensorMap> own_;
  int64_t result_bytes_ = 0;
  int64_t arena_bytes_ = 0;
};

}  // namespace benday

#endif  // BENDAY_CORE_SESSION_INTERNAL_STAGED_INPUTS_H_
