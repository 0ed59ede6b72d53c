// Binds the reading and writing of a model as PopART stores its tensors.

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <cstdint>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "core/model/onnx_file.h"
#include "python/native/builder.h"
#include "python/native/convert.h"

namespace benday::python {
namespace {

using Names = std::vector<std::string>;

ReadOnnxOptions Reading(const std::vector<nb::bytes>& known_files) {
  ReadOnnxOptions options = {.follows_popart = true};
  for (const nb::bytes& path : known_files) {
    options.known_files.push_back(ToString(path));
  }
  return options;
}

// The location, the offset and the length of each.
nb::dict Places(const Model& model) {
  nb::dict places;
  for (const Initializer& stored : model.graph.initializers) {
    if (!stored.external) continue;
    places[ToText(stored.name)] = nb::make_tuple(
        ToText(stored.external->location), stored.external->offset,
        PackedType(stored.tensor.type()).bytes());
  }
  return places;
}

// Returns the offset after it.
int64_t SetPlace(Model& model, const std::string& name,
                 const std::string& location, int64_t offset) {
  std::vector<Initializer>& all = model.graph.initializers;
  const auto found = std::ranges::find(all, name, &Initializer::name);
  if (found == all.end()) throw nb::key_error(name.c_str());
  found->external = {location, offset};
  return offset + PackedType(found->tensor.type()).bytes();
}

void WriteExternal(const Model& model, const std::string& location,
                   const Names& names, bool keeps_rest) {
  const std::set<std::string> wanted(names.begin(), names.end());
  std::vector<const Initializer*> chosen;
  for (const Initializer& stored : model.graph.initializers) {
    if (wanted.contains(stored.name)) chosen.push_back(&stored);
  }
  Unlocked([&] { return WriteExternalData(location, chosen, keeps_rest); });
}

}  // namespace

void BindModelStorage(nb::module_& module) {
  nb::borrow<nb::class_<Model>>(module.attr("Model"))
      .def_static(
          "read_as_popart",
          [](const nb::bytes& path, const std::vector<nb::bytes>& known_files) {
            return Unlocked(
                [file = ToString(path), options = Reading(known_files)] {
                  return ReadOnnx(file, options);
                });
          })
      .def_static("parse_as_popart",
                  [](const nb::bytes& bytes,
                     const std::vector<nb::bytes>& known_files) {
                    const std::string_view view(bytes.c_str(), bytes.size());
                    return Unlocked([view, options = Reading(known_files)] {
                      return ParseOnnx(view, options);
                    });
                  })
      .def("serialize_as_popart",
           [](const Model& self) {
             const std::string bytes =
                 Check(SerializeOnnx(self, {.keeps_storage = true}));
             return nb::bytes(bytes.data(), bytes.size());
           })
      .def("save_as_popart",
           [](const Model& self, const nb::bytes& path, bool pairs_halves) {
             Check(WriteOnnx(
                 self, ToString(path),
                 {.keeps_storage = true, .pairs_halves = pairs_halves}));
           })
      .def("external_places", Places)
      .def("set_external_place", SetPlace)
      .def("write_external", WriteExternal);
}

}  // namespace benday::python
