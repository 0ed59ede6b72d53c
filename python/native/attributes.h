// Moves the attributes of nodes between Python and C++.

#ifndef BENDAY_PYTHON_NATIVE_ATTRIBUTES_H_
#define BENDAY_PYTHON_NATIVE_ATTRIBUTES_H_

#include <string>

#include "core/base/attributes.h"
#include "python/native/convert.h"

namespace benday::python {

Attribute ToAttribute(const std::string& name, nb::handle value);

// Leaves out tensors and graphs.
nb::dict ToPlain(const Attributes& attrs);

}  // namespace benday::python

#endif  // BENDAY_PYTHON_NATIVE_ATTRIBUTES_H_
