// Moves the descriptions of a BERT between Python and C++.

#ifndef BENDAY_PYTHON_NATIVE_BERT_H_
#define BENDAY_PYTHON_NATIVE_BERT_H_

#include <cstdint>
#include <optional>
#include <string>

#include "models/bert/model.h"
#include "python/native/convert.h"

namespace benday::python {

// From a benday.models.bert.Config, which must be valid, and to its fields.
bert::Config ToBertConfig(nb::handle config);
nb::dict ToFields(bert::Config config);

// From None, "zeros" or a dict of arrays, which are copied.
bert::WeightSource ToWeightSource(nb::handle weights);

// From the name of a float type, such as "float16".
DType ToFloatType(const std::string& name);

// The numbers of IPUs, stages and phases.
nb::tuple ToTuple(const bert::Layout& layout);

void BindBertBlocks(nb::module_& module);

}  // namespace benday::python

#endif  // BENDAY_PYTHON_NATIVE_BERT_H_
