// Binds the loading of decoders, and the generation of text.

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <cstdint>
#include <iterator>
#include <string>
#include <utility>
#include <vector>

#include "core/base/machine_memory.h"
#include "frontend/decoders/generator.h"
#include "models/decoder/model.h"
#include "python/native/bindings.h"
#include "python/native/callbacks.h"

namespace benday::python {

void BindDecoders(nb::module_& module) {
  module.def("machine_memory", [] { return MachineMemoryBytes(); });
  module.def("decoder_types", [] {
    return std::vector<std::string>(std::begin(decoder::kModelTypes),
                                    std::end(decoder::kModelTypes));
  });
  module.def("decoder_load", [](const nb::bytes& folder) {
    return Unlocked(
        [path = ToString(folder)] { return decoder::LoadCheckpoint(path); });
  });
  nb::class_<Generator>(module, "Generator")
      .def("__init__",
           [](Generator* self, Model& model, const std::string& device,
              int threads, const std::string& precision) {
             const SessionOptions options = {.device = device,
                                             .threads = threads,
                                             .options = ToPrecision(precision)};
             new (self) Generator(Unlocked([&] {
               return Generator::Create(Plugins(), std::exchange(model, {}),
                                        options);
             }));
           })
      .def("start",
           [](Generator& self, const Ints& prompt) {
             return ToArray(Unlocked([&] { return self.Start(prompt); }));
           })
      .def("append", [](Generator& self, int64_t token) {
        return ToArray(Unlocked([&] { return self.Append(token); }));
      });
}

}  // namespace benday::python
