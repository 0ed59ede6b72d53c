// Runs Fit() and Evaluate() on data and for a listener of benday/_loop.py.

#ifndef BENDAY_PYTHON_NATIVE_LOOPS_H_
#define BENDAY_PYTHON_NATIVE_LOOPS_H_

#include <cstdint>
#include <optional>

#include "frontend/trainer.h"
#include "python/native/convert.h"

namespace benday::python {

nb::dict EvaluateSource(Trainer& self, nb::handle source, nb::handle listener);

// `saving` is a benday._saving.Saving.
void FitSource(Trainer& self, nb::handle source, int64_t epochs,
               const std::optional<nb::handle>& validation, nb::handle saving,
               nb::handle listener);

}  // namespace benday::python

#endif  // BENDAY_PYTHON_NATIVE_LOOPS_H_
