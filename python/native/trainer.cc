// Binds the trainer, and the builder that loss functions are given.

#include "frontend/trainer.h"

#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/unique_ptr.h>
#include <nanobind/stl/vector.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "frontend/checkpoints/saved_state.h"
#include "frontend/model_queries.h"
#include "python/native/attributes.h"
#include "python/native/bindings.h"
#include "python/native/callbacks.h"
#include "python/native/job.h"
#include "python/native/loops.h"

namespace benday::python {
namespace {

using Strings = std::vector<std::string>;

StockLoss ToStockLoss(nb::handle loss) {
  return {Field<std::string>(loss, "name"),
          Field<std::optional<int64_t>>(loss, "axis"),
          Field<std::string>(loss, "labels"),
          Field<std::optional<std::string>>(loss, "row_weights").value_or(""),
          Field<std::vector<double>>(loss, "class_weights"),
          Field<double>(loss, "label_smoothing")};
}

std::optional<Pooling> ToPooling(const std::optional<std::string>& name) {
  if (!name) return std::nullopt;
  if (name == "first") return Pooling::kFirst;
  if (name == "none") return Pooling::kNone;
  if (name != "mean") {
    Check(Invalid("pooling must be 'mean', 'first' or 'none', not '", *name,
                  "'"));
  }
  return Pooling::kMean;
}

Schedule ToSchedule(nb::handle schedule) {
  return {Field<std::string>(schedule, "name"),
          Field<Hyperparameters>(schedule, "values")};
}

Optimizer ToOptimizer(nb::handle source) {
  Optimizer optimizer = {Field<std::string>(source, "name"),
                         Field<Hyperparameters>(source, "values")};
  if (const nb::object schedule = source.attr("schedule");
      !schedule.is_none()) {
    optimizer.schedule = ToSchedule(schedule);
  }
  const auto add_overrides = [&](const char* field, bool must_match) {
    for (const auto& [pattern, values] : Field<nb::dict>(source, field)) {
      optimizer.overrides.push_back({nb::cast<std::string>(pattern),
                                     nb::cast<Hyperparameters>(values),
                                     must_match});
    }
  };
  add_overrides("_default_overrides", /*must_match=*/false);
  add_overrides("overrides", /*must_match=*/true);
  return optimizer;
}

// Python may keep this after the builder is gone.
struct BuilderHandle {
  ModelBuilder* builder = nullptr;

  ModelBuilder& Get() const {
    if (builder == nullptr) {
      Check(Invalid("a builder works only inside its loss function"));
    }
    return *builder;
  }
};

void BindBuilder(nb::module_& module) {
  nb::class_<BuilderHandle>(module, "Builder")
      .def("opset", [](BuilderHandle& self) { return self.Get().opset(); })
      .def("input",
           [](BuilderHandle& self, const std::string& name,
              const std::string& dtype) {
             ModelBuilder& builder = self.Get();
             if (builder.model().graph.FindInput(name) != nullptr) return name;
             return builder.AddInput({name, DTypeFromName(dtype)});
           })
      .def("constant",
           [](BuilderHandle& self, nb::handle value) {
             return self.Get().Constant(ToTensor("constant", value));
           })
      .def("op",
           [](BuilderHandle& self, const std::string& op_type, Strings inputs,
              const nb::dict& attributes) {
             Attributes attrs;
             for (const auto& [key, value] : attributes) {
               const auto name = nb::cast<std::string>(key);
               attrs.Set(name, ToAttribute(name, value));
             }
             return self.Get().Op(op_type, std::move(inputs), std::move(attrs));
           })
      .def("loss", [](BuilderHandle& self, nb::handle loss,
                      const std::string& output) {
        return Check(AddStockLoss(self.Get(), ToStockLoss(loss), output)).loss;
      });
}

Loss ToLoss(nb::handle loss, Callbacks& callbacks) {
  if (nb::isinstance<nb::str>(loss)) return nb::cast<std::string>(loss);
  if (OutputGradients given; nb::try_cast(loss, given.inputs)) return given;
  if (PyCallable_Check(loss.ptr()) == 0) return ToStockLoss(loss);
  return [loss, &callbacks](
             ModelBuilder& builder,
             const Strings& outputs) -> absl::StatusOr<std::string> {
    std::string name;
    ABSL_RETURN_IF_ERROR(callbacks.Call([&] {
      const nb::object handle = nb::cast(BuilderHandle{&builder});
      const absl::Cleanup close = [&] {
        nb::inst_ptr<BuilderHandle>(handle)->builder = nullptr;
      };
      name = nb::cast<std::string>(loss(handle, outputs));
      return absl::OkStatus();
    }));
    return name;
  };
}

std::optional<LoRA> ToLoRA(nb::handle lora) {
  if (lora.is_none()) return std::nullopt;
  return LoRA{Field<int64_t>(lora, "rank"), Field<double>(lora, "alpha"),
              Field<double>(lora, "dropout"),
              Field<std::optional<Strings>>(lora, "targets"),
              ToString(Field<nb::bytes>(lora, "_folder"))};
}

// `given` is a benday._options.TrainerOptions.
std::unique_ptr<Trainer> CreateTrainer(Model& model, nb::handle given,
                                       const Job* job) {
  using Bound = std::optional<double>;
  using Count = std::optional<int64_t>;
  Callbacks callbacks;
  const nb::object loss = given.attr("loss");
  TrainerOptions options = {
      .loss = ToLoss(loss, callbacks),
      .optimizer = ToOptimizer(given.attr("optimizer")),
      .output = Field<std::string>(given, "output"),
      .num_classes = Field<Count>(given, "num_classes"),
      .weights = {Field<std::optional<Strings>>(given, "train"),
                  Field<Strings>(given, "freeze")},
      .clip_norm = Field<Bound>(given, "clip_norm"),
      .session = {.device = Field<std::string>(given, "device"),
                  .threads = Field<int>(given, "threads"),
                  .seed = Field<int64_t>(given, "seed"),
                  .options =
                      ToPrecision(Field<std::string>(given, "precision"))},
      .accumulate = Field<int64_t>(given, "accumulate"),
      .memory_budget = Field<Count>(given, "memory_budget"),
      .replicas = Field<int64_t>(given, "replicas"),
      .keep_halves = Field<bool>(given, "keep_halves"),
      .clip_tensor_norm = Field<Bound>(given, "clip_tensor_norm"),
      .clip_value = Field<Bound>(given, "clip_value"),
      .shard_optimizer = Field<bool>(given, "shard_optimizer"),
      .kept_classes = Field<std::vector<Count>>(given, "kept_classes"),
      .lora = ToLoRA(given.attr("lora")),
      .pooling =
          ToPooling(Field<std::optional<std::string>>(given, "pooling"))};
  if (job != nullptr) options.session.communicator = job->ranks;
  return callbacks.Run([&] {
    return Trainer::Create(Plugins(), std::exchange(model, {}), options);
  });
}

// No call may wait for its turn with the GIL.
std::vector<WeightChoice> ChoicesOf(const Trainer& trainer) {
  const nb::gil_scoped_release release;
  return trainer.choices();
}

// Calls a method that takes a batch.
template <typename Method>
auto OnBatch(Trainer& self, Method method, nb::handle batch) {
  const BorrowedTensors given(batch);
  return Unlocked([&] { return (self.*method)(given.tensors()); });
}

// Calls one that takes a batch and the names of what it is to give.
template <auto kMethod>
nb::dict ByNames(Trainer& self, nb::handle batch, const Strings& names) {
  const BorrowedTensors given(batch);
  std::vector<ValueInfo> order;
  for (const std::string& name : names) order.push_back({name});
  return ToDict(
      Unlocked([&] { return (self.*kMethod)(given.tensors(), names); }), order);
}

nb::object LastLayerOf(const Trainer& trainer) {
  const std::optional<LastLayer> layer = [&] {
    const nb::gil_scoped_release release;
    return trainer.last_layer();
  }();
  if (!layer) return nb::none();
  return nb::make_tuple(ToText(layer->features), ToText(layer->weight),
                        ToText(layer->bias), layer->classes_first);
}

}  // namespace

void BindTrainer(nb::module_& module) {
  const auto any = nb::arg().none();
  const nb::call_guard<nb::gil_scoped_release> unlocked;
  BindBuilder(module);
  BindJob(module);
  module.def("create_trainer", CreateTrainer, any, any, any);
  module.def("checkpoint_notes", [](const nb::bytes& path) {
    return Unlocked([file = ToString(path)] { return ReadState(file); }).notes;
  });
  nb::class_<Trainer>(module, "Trainer")
      .def(
          "step",
          [](Trainer& self, nb::handle batch) {
            const BorrowedTensors given(batch);
            return Unlocked([&] { return self.Step(given.tensors()); }).loss;
          },
          any)
      .def(
          "gradients",
          [](Trainer& self, nb::handle batch) {
            return ToDict(OnBatch(self, &Trainer::Gradients, batch),
                          ChoicesOf(self));
          },
          any)
      .def(
          "predict",
          [](Trainer& self, nb::handle batch) {
            return ToDict(OnBatch(self, &Trainer::Predict, batch),
                          self.outputs());
          },
          any)
      .def(
          "plan",
          [](Trainer& self, nb::handle batch) {
            return ToTuple(OnBatch(self, &Trainer::Plan, batch));
          },
          any)
      .def(
          "report",
          [](Trainer& self, nb::handle batch) {
            return ToText(OnBatch(self, &Trainer::Report, batch));
          },
          any)
      .def("dump_ir",
           [](Trainer& self, nb::handle batch, const std::string& after_pass) {
             const BorrowedTensors given(batch);
             return ToText(Unlocked(
                 [&] { return self.DumpIr(given.tensors(), after_pass); }));
           })
      .def("parameters",
           [](const Trainer& self) {
             return ToDict(Unlocked([&] { return self.Parameters(); }),
                           ChoicesOf(self));
           })
      .def(
          "set_parameters",
          [](Trainer& self, nb::handle values) {
            OnBatch(self, &Trainer::SetParameters, values);
          },
          any)
      .def("input_gradients", ByNames<&Trainer::InputGradients>, any, any)
      .def("compute", ByNames<&Trainer::Compute>, any, any)
      .def("last_layer", LastLayerOf)
      .def("input_names",
           [](const Trainer& self) { return NamesOf(self.inputs()); })
      .def("export",
           [](const Trainer& self, const nb::bytes& path,
              const Metadata& metadata) {
             Unlocked([&, file = ToString(path)] {
               return self.Export(file, metadata);
             });
           })
      .def("save_adapter",
           [](const Trainer& self, const nb::bytes& path) {
             Unlocked([&, folder = ToString(path)] {
               return self.SaveAdapter(folder);
             });
           })
      .def("save",
           [](const Trainer& self, const nb::bytes& path) {
             Unlocked([&, file = ToString(path)] { return self.Save(file); });
           })
      .def(
          "restore",
          [](Trainer& self, const nb::bytes& path) {
            Unlocked([&, file = ToString(path)] { return self.Restore(file); });
          })
      .def("set_schedule",
           [](Trainer& self, nb::handle schedule) {
             Unlocked([&, given = ToSchedule(schedule)] {
               return self.SetSchedule(given);
             });
           })
      .def("learning_rate", &Trainer::learning_rate, unlocked)
      .def("rounds_to_bfloat16", &Trainer::rounds_to_bfloat16, unlocked)
      .def("steps", &Trainer::steps, unlocked)
      .def("choices",
           [](const Trainer& self) { return ToList(ChoicesOf(self)); })
      .def("export_bytes", &Trainer::ExportBytes, unlocked)
      .def("evaluate", EvaluateSource)
      .def("fit", FitSource, any, any, any, any, any);
}

}  // namespace benday::python
