// The parts of the extension module, whose interface is benday/_native.pyi.

#ifndef BENDAY_PYTHON_NATIVE_BINDINGS_H_
#define BENDAY_PYTHON_NATIVE_BINDINGS_H_

#include <vector>

#include "core/plugin/registry.h"
#include "core/session/session.h"
#include "frontend/trainable.h"
#include "patterns/precision/precision.h"
#include "python/native/convert.h"

namespace benday::python {

// The one registry of the process, with the built-in plugins and those of
// BENDAY_PLUGIN_PATH. Raises if those failed to load, with or without the GIL.
Registry& Plugins();

template <typename T>
T Field(nb::handle object, const char* name) {
  return nb::cast<T>(object.attr(name));
}

nb::list ToList(const std::vector<WeightChoice>& choices);
Precision ToPrecision(const std::string& name);
nb::tuple ToTuple(const MemoryPlan& plan);

void BindModelBuilder(nb::module_& module);
void BindPythonOps(nb::module_& module);
void BindTrainer(nb::module_& module);
void BindSession(nb::module_& module);
void BindGraphViews(nb::module_& module);
void BindDecoders(nb::module_& module);
void BindBert(nb::module_& module);
void BindBertCheckpoint(nb::module_& module);

}  // namespace benday::python

#endif  // BENDAY_PYTHON_NATIVE_BINDINGS_H_
