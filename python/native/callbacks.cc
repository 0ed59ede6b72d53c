#include "python/native/callbacks.h"

#include <exception>
#include <string>
#include <string_view>

namespace benday::python {
namespace {

constexpr std::string_view kInterrupted = "KeyboardInterrupt";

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

void Callbacks::Rethrow(const absl::Status& status) const {
  if (!status.ok() && !absl::IsCancelled(status)) return;
  if (raised_) std::rethrow_exception(raised_);
  if (status.message().ends_with(kInterrupted)) {  // On another rank.
    PyErr_SetNone(PyExc_KeyboardInterrupt);
    nb::raise_python_error();
  }
}

}  // namespace benday::python
