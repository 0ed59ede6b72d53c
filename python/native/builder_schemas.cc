// Binds ONNX's descriptions of its ops, which Builder's methods are made from.

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <cstdint>
#include <string>
#include <vector>

#include "absl/strings/ascii.h"
#include "onnx/defs/schema.h"
#include "python/native/builder.h"
#include "python/native/convert.h"

namespace benday::python {
namespace {

using onnx::AttributeProto;

nb::object DefaultOf(const AttributeProto& value) {
  switch (value.type()) {
    case AttributeProto::INT:
      return nb::cast(value.i());
    case AttributeProto::FLOAT:
      return nb::cast(value.f());
    case AttributeProto::STRING:
      return ToText(value.s());
    case AttributeProto::INTS:
      return nb::cast(Ints(value.ints().begin(), value.ints().end()));
    case AttributeProto::STRINGS:
      return nb::cast(std::vector<std::string>(value.strings().begin(),
                                               value.strings().end()));
    default:
      return nb::none();
  }
}

nb::list Schemas(const std::string& domain, int opset) {
  nb::list schemas;
  for (const onnx::OpSchema& newest :
       onnx::OpSchemaRegistry::get_all_schemas()) {
    if (newest.domain() != domain) continue;
    const onnx::OpSchema* schema =
        onnx::OpSchemaRegistry::Schema(newest.Name(), opset, domain);
    if (schema == nullptr) continue;
    nb::list attributes;
    for (const auto& [name, attribute] : schema->attributes()) {
      attributes.append(nb::make_tuple(
          name,
          absl::AsciiStrToLower(
              AttributeProto::AttributeType_Name(attribute.type)),
          attribute.required, DefaultOf(attribute.default_value)));
    }
    schemas.append(nb::make_tuple(schema->Name(), schema->min_input(),
                                  schema->max_input(), schema->min_output(),
                                  schema->max_output(), attributes));
  }
  return schemas;
}

// Zero for a domain that is not ONNX's.
int NewestOpset(const std::string& domain) {
  const auto& ranges =
      onnx::OpSchemaRegistry::DomainToVersionRange::Instance().Map();
  const auto found = ranges.find(domain);
  return found != ranges.end() ? found->second.second : 0;
}

}  // namespace

void BindSchemas(nb::module_& module) {
  module.def("op_schemas", Schemas);
  module.def("op_versions", [] {
    nb::list versions;
    for (const onnx::OpSchema& schema :
         onnx::OpSchemaRegistry::get_all_schemas_with_history()) {
      versions.append(nb::make_tuple(schema.domain(), schema.Name(),
                                     schema.SinceVersion()));
    }
    return versions;
  });
  module.def("newest_opset", NewestOpset);
}

}  // namespace benday::python
