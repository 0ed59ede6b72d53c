// Runs native work without the GIL, and turns its status into an exception.
// That may be one of Python's own, from a callback or a signal's handler.

#ifndef BENDAY_PYTHON_NATIVE_CALLBACKS_H_
#define BENDAY_PYTHON_NATIVE_CALLBACKS_H_

#include <nanobind/nanobind.h>

#include <chrono>
#include <exception>
#include <optional>
#include <string_view>
#include <utility>

#include "absl/functional/function_ref.h"
#include "core/base/interruption.h"
#include "core/base/status.h"

namespace benday::python {

namespace nb = nanobind;

// Raises benday.Error unless `status` is OK.
void Check(const absl::Status& status);

template <typename T>
T Check(absl::StatusOr<T> result) {
  Check(result.status());
  return *std::move(result);
}

// The message of the error that Ctrl-C becomes.
inline constexpr std::string_view kInterrupted = "KeyboardInterrupt";

class Callbacks {
 public:
  // Runs `python` with the GIL. An exception becomes absl::CancelledError, with
  // a message for the other ranks of a job.
  absl::Status Call(absl::FunctionRef<absl::Status()> python);

  // As Unlocked(), for work that may Call().
  template <typename Work>
  auto Run(Work work) {
    return Check(Attempt(std::move(work)));
  }

  // As Run(), but returns any error that Python did not raise.
  template <typename Work>
  auto Attempt(Work work) {
    auto result = [&] {
      const InterruptionScope signals([this] { return HandleSignals(); });
      const nb::gil_scoped_release release;
      return work();
    }();
    if constexpr (requires { result.status(); }) {
      Rethrow(result.status());
    } else {
      Rethrow(result);
    }
    return result;
  }

 private:
  absl::Status HandleSignals();
  void Rethrow(const absl::Status& status) const;

  std::exception_ptr raised_;
  std::optional<std::chrono::steady_clock::time_point> next_look_;
};

}  // namespace benday::python

#endif  // BENDAY_PYTHON_NATIVE_CALLBACKS_H_
