// Binds models, the runner and the registry.

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <cstdint>
#include <iterator>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "core/base/file.h"
#include "core/model/import.h"
#include "core/model/onnx_file.h"
#include "core/plugin/loader.h"
#include "frontend/heads/activation.h"
#include "frontend/inference_form.h"
#include "frontend/model_queries.h"
#include "frontend/rows/batch_axis.h"
#include "frontend/runner.h"
#include "python/native/bindings.h"
#include "python/native/daemon_threads.h"

namespace benday::python {
namespace {

nb::object DescribeShape(const std::optional<std::vector<Dim>>& shape) {
  if (!shape) return nb::none();
  nb::list dims;
  for (const Dim& dim : *shape) {
    dims.append(dim.is_fixed() ? nb::cast(dim.size) : ToText(dim.symbol));
  }
  return dims;
}

nb::list Describe(const std::vector<ValueInfo>& values) {
  nb::list list;
  for (const ValueInfo& value : values) {
    list.append(
        nb::make_tuple(ToText(value.name),
                       ToText(value.dtype ? LongDTypeName(*value.dtype) : ""),
                       DescribeShape(value.shape)));
  }
  return list;
}

// Empty unless a ZipMap gives the output.
nb::list MapKeys(const Model& model, const std::string& output) {
  const ModelNode* node =
      model.graph.FindProducer(TraceBack(model.graph, output, {"Identity"}));
  nb::list keys;
  if (!IsMlOp(node, {"ZipMap"})) return keys;
  for (const std::string& key : node->attrs.GetStrings("classlabels_strings"))
    keys.append(ToText(key));
  for (const int64_t key : node->attrs.GetInts("classlabels_int64s"))
    keys.append(absl::StrCat(key));
  return keys;
}

void BindModel(nb::module_& module) {
  nb::class_<Model>(module, "Model")
      .def_static(
          "read",
          [](const nb::bytes& path) {
            return Unlocked([file = ToString(path)] { return ReadOnnx(file); });
          })
      .def_static("parse",
                  [](const nb::bytes& bytes) {
                    const std::string_view view(bytes.c_str(), bytes.size());
                    return Unlocked([&] { return ParseOnnx(view); });
                  })
      .def("inputs",
           [](const Model& self) {
             return Describe(self.graph.RequiredInputs());
           })
      .def("outputs",
           [](const Model& self) { return Describe(self.graph.outputs); })
      .def("metadata",
           [](const Model& self) {
             nb::dict metadata;
             for (const auto& [key, value] : self.metadata) {
               metadata[ToText(key)] = ToText(value);
             }
             return metadata;
           })
      .def("unsupported_ops",
           [](const Model& self) {
             nb::list ops;
             for (const std::string& op : UnsupportedOps(Plugins(), self)) {
               ops.append(ToText(op));
             }
             return ops;
           })
      .def("activation",
           [](const Model& self, const std::string& output) {
             return ToText(FindActivation(self, output).kind);
           })
      .def("map_keys", MapKeys)
      .def("for_inference",
           [](Model& self) { self = InferenceForm(std::move(self)); })
      .def("inputs_without_rows",
           [](const Model& self) {
             return BatchAxis(self.graph.RequiredInputs(), self.graph.outputs)
                 .InputsWithoutRows();
           })
      .def("choices", [](const Model& self) {
        ModelGraph graph = self.graph;
        const std::vector<std::string> outputs = NamesOf(graph.outputs);
        RecoverWeights(Plugins(), graph, outputs);
        return ToList(Check(ChooseWeights(Plugins(), graph, outputs)));
      });
  module.def("external_data_names", [](const nb::bytes& path) {
    nb::list names;
    for (const std::string& name : Unlocked(
             [file = ToString(path)] { return ExternalDataNames(file); })) {
      names.append(ToText(name));
    }
    return names;
  });
}

struct BoundRunner {
  std::vector<ValueInfo> inputs;
  std::vector<ValueInfo> outputs;
  Runner runner;
};

void BindRunner(nb::module_& module) {
  nb::class_<BoundRunner>(module, "Runner")
      .def("__init__",
           [](BoundRunner* self, Model& model, const std::string& device,
              int threads, const std::string& precision) {
             const SessionOptions options = {.device = device,
                                             .threads = threads,
                                             .options = ToPrecision(precision)};
             new (self) BoundRunner{
                 model.graph.inputs, model.graph.outputs, Unlocked([&] {
                   return Runner::Create(Plugins(), std::exchange(model, {}),
                                         options);
                 })};
           })
      .def(
          "run",
          [](BoundRunner& self, nb::handle inputs) {
            const BorrowedTensors given(WithoutContainers(inputs, self.inputs));
            return ToDict(
                Unlocked([&] { return self.runner.Run(given.tensors()); }),
                self.outputs);
          },
          nb::arg().none())
      .def(
          "plan",
          [](BoundRunner& self, nb::handle inputs) {
            const BorrowedTensors given(WithoutContainers(inputs, self.inputs));
            return ToTuple(
                Unlocked([&] { return self.runner.Plan(given.tensors()); }));
          },
          nb::arg().none())
      .def(
          "report",
          [](BoundRunner& self, nb::handle inputs) {
            const BorrowedTensors given(WithoutContainers(inputs, self.inputs));
            return ToText(
                Unlocked([&] { return self.runner.Report(given.tensors()); }));
          },
          nb::arg().none())
      .def("dump_ir", [](BoundRunner& self, nb::handle inputs,
                         const std::string& after_pass) {
        const BorrowedTensors given(WithoutContainers(inputs, self.inputs));
        return ToText(Unlocked(
            [&] { return self.runner.DumpIr(given.tensors(), after_pass); }));
      });
}

struct ProcessPlugins {
  Registry registry;
  std::set<std::string> built_in;

  // Of loading BENDAY_PLUGIN_PATH. Each use of the registry raises it, rather
  // than the import, so that it can be caught as a benday.Error.
  absl::Status from_environment;
};

ProcessPlugins& Loaded() {
  static auto* const kPlugins = new ProcessPlugins();
  return *kPlugins;
}

void LoadAtImport(ProcessPlugins& plugins) {
  if (const auto status = LoadLinkedPlugins(plugins.registry); !status.ok()) {
    throw nb::import_error(std::string(status.message()).c_str());
  }
  for (const Registry::Entry& entry : plugins.registry.Entries()) {
    plugins.built_in.insert(entry.plugin);
  }
  plugins.from_environment = LoadDefaultPlugins(plugins.registry);
}

void WriteFile(const nb::bytes& path, const nb::bytes& content) {
  OutputFile file = Check(OutputFile::Create(ToString(path)));
  Check(file.Append({content.c_str(), content.size()}));
  Check(file.Commit());
}

// Room on a disk, until it is released for the file that is to take it.
struct Room {
  std::optional<OutputFile> file;
};

void BindRoom(nb::module_& module) {
  nb::class_<Room>(module, "Room")
      .def("__init__",
           [](Room* self, const nb::bytes& path, int64_t bytes) {
             OutputFile file = Check(OutputFile::Create(ToString(path)));
             if (bytes > 0) Unlocked([&] { return file.HoldRoom(bytes); });
             new (self) Room{std::move(file)};
           })
      .def("release", [](Room& self) { self.file.reset(); });
}

nb::list RegistryEntries() {
  nb::list entries;
  for (const Registry::Entry& entry : Plugins().Entries()) {
    entries.append(
        nb::make_tuple(entry.kind, ToText(entry.name), ToText(entry.plugin)));
  }
  return entries;
}

nb::list Passes(const std::string& backend) {
  Check(Plugins().GetBackend(backend));
  nb::list passes;
  for (const PassDef* pass : Check(Plugins().Passes(backend))) {
    passes.append(nb::make_tuple(
        ToText(pass->name),
        ToText(kSectionNames[static_cast<int>(pass->section)]), pass->after,
        pass->before, pass->required, ToText(pass->summary)));
  }
  return passes;
}

}  // namespace

Registry& Plugins() {
  if (!Loaded().from_environment.ok()) {
    const nb::gil_scoped_acquire lock;
    Check(Loaded().from_environment);
  }
  return Loaded().registry;
}

nb::list ToList(const std::vector<WeightChoice>& choices) {
  nb::list list;
  for (const WeightChoice& choice : choices) {
    list.append(nb::make_tuple(ToText(choice.name),
                               ToText(LongDTypeName(choice.type.dtype)),
                               choice.type.shape, choice.trains,
                               ToText(choice.reason), ToText(choice.note)));
  }
  return list;
}

Precision ToPrecision(const std::string& name) {
  const auto* found = std::ranges::find(Precision::kModeNames, name);
  if (found == std::end(Precision::kModeNames)) {
    Check(Invalid("precision must be 'float32', 'bfloat16' or 'auto', not '",
                  name, "'"));
  }
  return {
      static_cast<Precision::Mode>(found - std::begin(Precision::kModeNames))};
}

nb::tuple ToTuple(const MemoryPlan& plan) {
  return nb::make_tuple(plan.peak_bytes(), plan.weight_bytes,
                        plan.optimizer_bytes, plan.constant_bytes,
                        plan.arena_bytes, plan.streamed_bytes, plan.ToString());
}

// NOLINTNEXTLINE: the macro's own declarations.
NB_MODULE(_native, module) {
  // Objects that a script leaves alive at exit are no fault of its author's.
  nb::set_leak_warnings(false);
  ParkDaemonThreadsAtExit();
  LoadAtImport(Loaded());
  module.def("load_plugin", [](const nb::bytes& path) {
    Check(LoadPlugin(ToString(path), Plugins()));
  });
  module.def("write_file", WriteFile);
  module.def("registry_entries", RegistryEntries);
  module.def("passes", Passes);
  module.def("built_in_plugins", [] {
    nb::list paths;
    for (const std::string& path : Loaded().built_in) {
      paths.append(ToText(path));
    }
    return paths;
  });
  BindRoom(module);
  BindModel(module);
  BindModelBuilder(module);
  BindPythonOps(module);
  BindRunner(module);
  BindTrainer(module);
  BindSession(module);
  BindDecoders(module);
  BindBert(module);
  BindBertCheckpoint(module);
}

}  // namespace benday::python
