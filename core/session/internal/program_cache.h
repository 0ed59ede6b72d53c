// The programs that a session has compiled, within a bound on their memory.

#ifndef BENDAY_CORE_SESSION_INTERNAL_PROGRAM_CACHE_H_
#define BENDAY_CORE_SESSION_INTERNAL_PROGRAM_CACHE_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <random>
#include <vector>

#include "absl/functional/function_ref.h"
#include "core/base/tensor.h"
#include "core/model/model.h"
#include "core/session/internal/bound_task.h"
#include "core/session/session.h"

namespace benday {

struct Compiled {
  Session::TaskId task;
  BoundTask bound;
  bool fits_machine = false;
};

// When it is full, programs that are picked at random make way. Dropping the
// one that was used longest ago would lose every program of a cycle of shapes
// that is just one too long.
class ProgramCache {
 public:
  // NOLINTNEXTLINE(bugprone-random-generator-seed): the draws are to repeat.
  explicit ProgramCache(int64_t max_bytes) : max_bytes_(max_bytes) {}

  // Null if there is none. Pointers hold until the next Add() or Clear().
  // `count` evaluates a program's counter on the inputs.
  Compiled* Find(Session::TaskId task, const TensorMap& inputs,
                 absl::FunctionRef<Ints(const Graph&)> count);

  // That of a program for this signature with other extents, or null.
  std::shared_ptr<const RecognizedTask> FindRecognized(
      Session::TaskId task, const TensorMap& inputs) const;

  // What the program shares with its `model` costs nothing.
  Compiled* Add(Compiled compiled, const Model& model);

  void Clear();

 private:
  struct Entry {
    size_t hash;  // Of the task and the shapes of its inputs.
    int64_t bytes;
    std::unique_ptr<Compiled> compiled;
  };

  int64_t max_bytes_;
  int64_t bytes_ = 0;
  std::vector<Entry> entries_;  // In the order of their hashes.
  std::minstd_rand random_;
};

}  // namespace benday

#endif  // BENDAY_CORE_SESSION_INTERNAL_PROGRAM_CACHE_H_
