// Binds Session. Its options arrive as the dataclasses of popart/_task.py. No
// call waits for its turn with the GIL, which the one that runs may ask for.

#include "core/session/session.h"

#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/unique_ptr.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "patterns/strategy/strategy.h"
#include "python/native/bindings.h"
#include "python/native/job.h"

namespace benday::python {
namespace {

using Names = std::vector<std::string>;
using NamedTypes = std::map<std::string, std::pair<std::string, Shape>>;
using Settings =
    std::map<std::string, std::variant<int64_t, double, std::string>>;

template <typename T>
void Read(nb::handle object, const char* name, T& field) {
  field = nb::cast<T>(object.attr(name));
}

// `names` are in the order of the enumerators.
template <typename Enum>
Enum ToEnum(nb::handle text, const Names& names) {
  const auto name = nb::cast<std::string>(text);
  for (size_t i = 0; i < names.size(); ++i) {
    if (names[i] == name) return static_cast<Enum>(i);
  }
  throw nb::value_error(name.c_str());
}

DType ToDType(const std::string& name) {
  if (const auto dtype = DTypeFromLongName(name)) return *dtype;
  throw nb::value_error(name.c_str());
}

Storage ToStorage(nb::handle given) {
  Storage storage;
  Read(given, "off_chip", storage.off_chip);
  Read(given, "sharded", storage.sharded);
  Read(given, "min_off_chip", storage.min_off_chip);
  Read(given, "min_sharded", storage.min_sharded);
  return storage;
}

Strategy ToStrategy(nb::handle given) {
  Strategy strategy = {
      .placing = ToEnum<Placing>(given.attr("placing"),
                                 {"none", "manual", "automatic"}),
      .recomputation = ToEnum<Recomputation>(
          given.attr("recomputation"),
          {"marked", "segments", "norms", "stages", "all"}),
      .activations = ToStorage(given.attr("activations")),
      .weights = ToStorage(given.attr("weights")),
      .optimizer_state = ToStorage(given.attr("optimizer_state")),
      .accumulators = ToStorage(given.attr("accumulators"))};
  Read(given, "micro_batches", strategy.micro_batches);
  Read(given, "steps", strategy.steps);
  Read(given, "replicas", strategy.replicas);
  Read(given, "processes", strategy.processes);
  Read(given, "devices", strategy.devices);
  Read(given, "pipeline", strategy.pipeline);
  Read(given, "phases", strategy.phases);
  Read(given, "batch_slices", strategy.batch_slices);
  Read(given, "join_between_devices", strategy.join_between_devices);
  Read(given, "join_between_stages", strategy.join_between_stages);
  Read(given, "join_between_phases", strategy.join_between_phases);
  Read(given, "outline_threshold", strategy.outline_threshold);
  for (const auto& [name, storage] :
       nb::cast<nb::dict>(given.attr("storage_overrides"))) {
    strategy.storage_overrides[nb::cast<std::string>(name)] =
        ToStorage(storage);
  }
  std::map<std::string, std::pair<int64_t, int64_t>> groups;
  Read(given, "weight_groups", groups);
  for (const auto& [name, each] : groups) {
    strategy.weight_groups[name] = {each.first, each.second};
  }
  return strategy;
}

void ReadOptimizer(nb::handle plan, Training& training) {
  Read(plan, "name", training.optimizer);
  Read(plan, "loss_scale", training.loss_scale);
  Read(plan, "loss_scale_changes", training.loss_scale_changes);
  for (nb::handle given : plan.attr("groups")) {
    WeightGroup& group = training.groups.emplace_back();
    Read(given, "weights", group.weights);
    Read(given, "values", group.values);
    for (nb::handle name : given.attr("constants")) {
      group.constants.insert(nb::cast<std::string>(name));
    }
  }
  for (nb::handle given : plan.attr("clip_groups")) {
    ClipGroup& group = training.clip_groups.emplace_back();
    Read(given, "weights", group.weights);
    Read(given, "bound", group.bound);
  }
  std::optional<std::string> accumulator;
  Read(plan, "accumulator_type", accumulator);
  if (accumulator) training.accumulator_type = ToDType(*accumulator);
  std::map<std::string, std::string> states;
  Read(plan, "state_types", states);
  for (const auto& [slot, type] : states) {
    training.state_types[slot] = ToDType(type);
  }
}

std::optional<Training> ToTraining(nb::handle given) {
  if (given.is_none()) return std::nullopt;
  Training training = {.checked = false};
  Read(given, "loss", training.loss);
  Read(given, "mean", training.mean);
  Read(given, "watched", training.watched);
  Read(given, "shown", training.shown);
  Read(given, "tracked", training.tracked);
  Read(given, "large_gradient", training.large_gradient);
  if (const nb::object plan = given.attr("optimizer"); !plan.is_none()) {
    ReadOptimizer(plan, training);
  } else {
    Read(given, "weights", training.groups.emplace_back().weights);
  }
  return training;
}

// From a type and a shape, or from an array where the values matter.
TensorMap Placeholders(const nb::dict& given) {
  TensorMap tensors;
  for (const auto& [key, value] : given) {
    const auto name = nb::cast<std::string>(key);
    if (nb::isinstance<nb::tuple>(value)) {
      const auto [dtype, shape] = nb::cast<NamedTypes::mapped_type>(value);
      tensors[name] = Tensor::Placeholder({ToDType(dtype), shape});
    } else {
      tensors[name] = ToTensor(name, value);
    }
  }
  return tensors;
}

// As Unlocked(), but a lack of memory raises MemoryError.
template <typename Work>
auto Allocating(const Work& work) {
  auto result = Callbacks().Attempt(work);
  if (absl::IsResourceExhausted(result.status())) {
    PyErr_SetObject(PyExc_MemoryError, ToText(result.status().message()).ptr());
    nb::raise_python_error();
  }
  return Check(std::move(result));
}

std::unique_ptr<Session> Create(const std::string& device,
                                const Settings& settings,
                                const Names& disabled_passes, const Job* job) {
  SessionOptions options = {.device = device,
                            .disabled_passes = disabled_passes};
  if (job != nullptr) options.communicator = job->ranks;
  for (const auto& setting : settings) {
    std::visit([&](auto value) { options.settings.Set(setting.first, value); },
               setting.second);
  }
  return Check(Session::Create(Plugins(), std::move(options)));
}

void AddVariables(Session& self, const Model& model, const Names& names) {
  for (const std::string& name : names) {
    const Initializer* stored = model.graph.FindInitializer(name);
    if (stored == nullptr) throw nb::key_error(name.c_str());
    Unlocked([&] { return self.AddVariable(name, stored->tensor); });
  }
}

// Converts, since NumPy has no bfloat16 of its own.
void WriteVariables(Session& self, nb::handle arrays) {
  const BorrowedTensors given(arrays);
  Unlocked([&]() -> absl::Status {
    for (const auto& [name, value] : given.tensors()) {
      ABSL_ASSIGN_OR_RETURN(const Tensor variable, self.ReadVariable(name));
      ABSL_ASSIGN_OR_RETURN(const Tensor cast, value.Cast(variable.dtype()));
      ABSL_RETURN_IF_ERROR(self.WriteVariable(name, cast));
    }
    return absl::OkStatus();
  });
}

void WriteCopies(Session& self, const std::string& name, nb::handle array) {
  const Tensor given = ToTensor(name, array);
  Unlocked([&]() -> absl::Status {
    ABSL_ASSIGN_OR_RETURN(const Tensor variable, self.ReadVariable(name));
    ABSL_ASSIGN_OR_RETURN(const Tensor cast, given.Cast(variable.dtype()));
    return self.WriteCopies(name, cast);
  });
}

nb::dict Run(Session& self, Session::TaskId task, nb::handle inputs) {
  const BorrowedTensors given(inputs);
  nb::dict arrays;
  for (auto& [name, tensor] :
       Allocating([&] { return self.Run(task, given.tensors()); })) {
    arrays[ToText(name)] = ToArray(std::move(tensor));
  }
  return arrays;
}

void BindNames(nb::module_& module) {
  module.attr("STEP_VARIABLE") = kStepVariable;
  module.attr("SEED_VARIABLE") = kSeedVariable;
  module.attr("LOSS_SCALE_VARIABLE") = kLossScaleVariable;
  module.def("gradient_name", GradientName);
  module.def("part_gradient_name", PartGradientName);
  module.def("large_count_name", LargeCountName);
  module.def("updated_name", UpdatedName);
  module.def("state_name", StateName);
  module.def("accumulator_name", AccumulatorName);
  module.def("hyperparameter_name", HyperparameterName);
}

}  // namespace

void BindSession(nb::module_& module) {
  BindNames(module);
  BindGraphViews(module);
  module.def("create_session", Create, nb::arg(), nb::arg(), nb::arg(),
             nb::arg().none());
  nb::class_<Session>(module, "Session")
      .def("add_variables", AddVariables)
      .def(
          "add_task",
          [](Session& self, const Model& model, const Names& outputs,
             nb::handle training, nb::handle strategy) {
            Task task = {.model = std::make_shared<Model>(model),
                         .outputs = outputs,
                         .training = ToTraining(training),
                         .assigns = true,
                         .options = ToStrategy(strategy)};
            return Unlocked([&] { return self.AddTask(std::move(task)); });
          },
          nb::arg(), nb::arg(), nb::arg().none(), nb::arg())
      .def("variable_types",
           [](const Session& self) {
             const nb::gil_scoped_release release;
             NamedTypes types;
             for (const auto& [name, spec] : self.variables()) {
               types[name] = {std::string(LongDTypeName(spec.type.dtype)),
                              spec.type.shape};
             }
             return types;
           })
      .def("read_variable",
           [](const Session& self, const std::string& name) {
             return ToArray(Unlocked([&] { return self.ReadVariable(name); }));
           })
      .def("write_variables", WriteVariables)
      .def("read_copies",
           [](const Session& self, const std::string& name) {
             return ToArray(Unlocked([&] { return self.ReadCopies(name); }));
           })
      .def("write_copies", WriteCopies)
      .def("run", Run)
      .def("report",
           [](Session& self, Session::TaskId task, nb::handle inputs) {
             const BorrowedTensors given(inputs);
             return ToText(Allocating(
                 [&] { return self.Report(task, given.tensors()); }));
           })
      .def(
          "plan",
          [](Session& self, Session::TaskId task, const nb::dict& types) {
            const TensorMap inputs = Placeholders(types);
            return ToTuple(Allocating([&] { return self.Plan(task, inputs); }));
          })
      .def("lower",
           [](Session& self, Session::TaskId task, const nb::dict& types,
              const std::string& after_pass) {
             const TensorMap inputs = Placeholders(types);
             return Unlocked(
                        [&] { return self.Lower(task, inputs, after_pass); })
                 .graph;
           })
      .def("dump_ir", [](Session& self, Session::TaskId task,
                         const nb::dict& types, const std::string& after) {
        const TensorMap inputs = Placeholders(types);
        return ToText(
            Unlocked([&] { return self.DumpIr(task, inputs, after); }));
      });
}

}  // namespace benday::python
