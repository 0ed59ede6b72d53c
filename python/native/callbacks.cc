#include "python/native/callbacks.h"

#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <exception>
#include <string>
#include <string_view>

namespace benday::python {
namespace {

std::string Describe(const nb::python_error& error) {
  if (error.matches(PyExc_KeyboardInterrupt)) return std::string(kInterrupted);
  const nb::object text = nb::steal(PyObject_Str(error.value().ptr()));
  const char* message =
      text ? PyUnicode_AsUTF8AndSize(text.ptr(), nullptr) : nullptr;
  if (message == nullptr) PyErr_Clear();
  std::string type = nb::type_name(error.type()).c_str();
  if (message == nullptr || *message == '\0') return type;
  const nb::object own = nb::module_::import_("benday").attr("Error");
  return error.matches(own) ? message : absl::StrCat(type, ": ", message);
}

}  // namespace

absl::Status Callbacks::Call(absl::FunctionRef<absl::Status()> python) {
  const nb::gil_scoped_acquire acquire;
  try {
    return python();
  } catch (const nb::python_error& error) {
    raised_ = std::current_exception();
    return absl::CancelledError(Describe(error));
  } catch (const std::exception& error) {
    raised_ = std::current_exception();
    return absl::CancelledError(error.what());
  }
}

// Only the GIL's holder can know of a signal, and a busy thread keeps the GIL
// for milliseconds. So a short call never asks, and a long one asks less often
// the longer it has had to wait.
absl::Status Callbacks::HandleSignals() {
  using Clock = std::chrono::steady_clock;
  constexpr Clock::duration kLeastPause = std::chrono::milliseconds(100);
  constexpr Clock::duration kMostPause = std::chrono::seconds(1);
  constexpr int kPausePerWait = 200;
  const Clock::time_point now = Clock::now();
  if (!next_look_) next_look_ = now + kLeastPause;
  if (now < *next_look_) return absl::OkStatus();
  if (syscall(SYS_gettid) != getpid()) {  // Handlers run on the main thread.
    next_look_ = Clock::time_point::max();
    return absl::OkStatus();
  }
  return Call([&] {
    const Clock::duration waited = Clock::now() - now;
    if (PyErr_CheckSignals() != 0) nb::raise_python_error();
    next_look_ = Clock::now() +
                 std::clamp(kPausePerWait * waited, kLeastPause, kMostPause);
    return absl::OkStatus();
  });
}

void Callbacks::Rethrow(const absl::Status& status) const {
  if (!status.ok() && !absl::IsCancelled(status)) return;
  if (raised_) std::rethrow_exception(raised_);
  if (status.message().ends_with(kInterrupted)) {  // On another rank.
    PyErr_SetNone(PyExc_KeyboardInterrupt);
    nb::raise_python_error();
  }
}

}  // namespace benday::python
