// Carries a Python exception through C++ code, which knows only statuses.

#ifndef BENDAY_PYTHON_NATIVE_CALLBACKS_H_
#define BENDAY_PYTHON_NATIVE_CALLBACKS_H_

#include <exception>
#include <utility>

#include "absl/functional/function_ref.h"
#include "core/base/status.h"
#include "python/native/convert.h"

namespace benday::python {

class Callbacks {
 public:
  // Runs `python` with the GIL. An exception becomes absl::CancelledError, with
  // a message for the other ranks of a job.
  absl::Status Call(absl::FunctionRef<absl::Status()> python);

  // As Unlocked(), for work that may Call().
  template <typename Work>
  auto Run(Work work) {
    auto result = [&] {
      const nb::gil_scoped_release release;
      return work();
    }();
    if constexpr (requires { result.status(); }) {
      Rethrow(result.status());
    } else {
      Rethrow(result);
    }
    return Check(std::move(result));
  }

 private:
  void Rethrow(const absl::Status& status) const;

  std::exception_ptr raised_;
};

}  // namespace benday::python

#endif  // BENDAY_PYTHON_NATIVE_CALLBACKS_H_
