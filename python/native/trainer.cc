// Binds the trainer, its loops, and the builder that loss functions are given.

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
#include "frontend/fit.h"
#include "python/native/bindings.h"
#include "python/native/callbacks.h"
#include "python/native/job.h"

namespace benday::python {
namespace {

using Strings = std::vector<std::string>;

template <typename T>
T Field(nb::handle object, const char* name) {
  return nb::cast<T>(object.attr(name));
}

StockLoss ToStockLoss(nb::handle loss) {
  return {Field<std::string>(loss, "name"),
          Field<std::optional<int64_t>>(loss, "axis"),
          Field<std::string>(loss, "labels")};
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

Attribute ToAttribute(const std::string& name, nb::handle value) {
  if (int64_t number = 0; nb::try_cast(value, number, false)) return number;
  if (double number = 0; nb::try_cast(value, number, false)) return number;
  if (std::string text; nb::try_cast(value, text)) return text;
  if (Ints numbers; nb::try_cast(value, numbers, false)) return numbers;
  if (std::vector<double> numbers; nb::try_cast(value, numbers)) return numbers;
  if (Strings texts; nb::try_cast(value, texts)) return texts;
  Check(Invalid("the attribute '", name, "' cannot be ",
                nb::repr(value).c_str()));
  return {};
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

std::unique_ptr<Trainer> CreateTrainer(
    Model& model, nb::handle loss, nb::handle optimizer,
    const std::string& output, std::optional<int64_t> num_classes,
    std::optional<Strings> train, Strings freeze,
    std::optional<double> clip_norm, const std::string& device, int threads,
    int64_t seed, int64_t accumulate, std::optional<int64_t> memory_budget,
    int64_t replicas, bool keep_halves, std::optional<double> clip_tensor_norm,
    std::optional<double> clip_value, const Job* job, bool shard_optimizer) {
  Callbacks callbacks;
  TrainerOptions options = {ToLoss(loss, callbacks),
                            ToOptimizer(optimizer),
                            output,
                            num_classes,
                            {std::move(train), std::move(freeze)},
                            clip_norm,
                            {device, threads, seed},
                            accumulate,
                            memory_budget,
                            replicas,
                            {},
                            keep_halves,
                            clip_tensor_norm,
                            clip_value,
                            shard_optimizer};
  if (job != nullptr) options.session.communicator = job->ranks;
  return callbacks.Run([&] {
    return Trainer::Create(Plugins(), std::exchange(model, {}), options);
  });
}

// A benday._loop.Source as batches, for as long as this object lives.
class BoundBatches {
 public:
  BoundBatches(const Trainer& trainer, nb::handle source,
               Callbacks& callbacks) {
    const auto size = Field<std::optional<int64_t>>(source, "size");
    if (const nb::object arrays = source.attr("arrays"); !arrays.is_none()) {
      batches_ = Check(SplitIntoBatches(
          trainer.inputs(), arrays_.emplace(arrays).tensors(), size));
      return;
    }
    batches_.count = size;
    batches_.for_each = [source, &callbacks](std::optional<uint64_t> shuffle,
                                             const Batches::Visitor& visit) {
      return callbacks.Call([&]() -> absl::Status {
        for (nb::handle batch : source.attr("batches")(shuffle)) {
          const BorrowedTensors given(batch);
          const nb::gil_scoped_release release;
          ABSL_RETURN_IF_ERROR(visit(given.tensors()));
        }
        return absl::OkStatus();
      });
    };
  }

  const Batches& batches() const { return batches_; }

 private:
  std::optional<BorrowedTensors> arrays_;
  Batches batches_;
};

void AddMetrics(const Metrics& metrics, const std::string& prefix,
                nb::dict& to) {
  to[ToText(prefix + "loss")] = metrics.loss;
  if (metrics.accuracy) to[ToText(prefix + "accuracy")] = *metrics.accuracy;
}

// Running Python after every batch is also what lets Ctrl-C through.
ProgressCallback ReportTo(nb::handle listener, Callbacks& callbacks) {
  return [listener, &callbacks](const Progress& at) {
    return callbacks.Call([&] {
      listener.attr("on_batch")(at.epoch, at.done, at.total, at.loss);
      return absl::OkStatus();
    });
  };
}

nb::dict EvaluateSource(Trainer& self, nb::handle source, nb::handle listener) {
  Callbacks callbacks;
  const BoundBatches data(self, source, callbacks);
  nb::dict result;
  AddMetrics(callbacks.Run([&] {
    return Evaluate(self, data.batches(), ReportTo(listener, callbacks));
  }),
             "", result);
  return result;
}

void FitSource(Trainer& self, nb::handle source, int64_t epochs,
               const std::optional<nb::handle>& validation,
               const nb::bytes& checkpoint, double checkpoint_seconds,
               const nb::bytes& resume, nb::handle listener) {
  Callbacks callbacks;
  const BoundBatches data(self, source, callbacks);
  FitOptions options = {.epochs = epochs,
                        .checkpoint = ToString(checkpoint),
                        .checkpoint_seconds = checkpoint_seconds,
                        .resume = ToString(resume),
                        .on_batch = ReportTo(listener, callbacks)};
  std::optional<BoundBatches> held_out;
  if (validation) {
    options.validation =
        held_out.emplace(self, *validation, callbacks).batches();
  }
  options.on_epoch = [&](const EpochResult& result) {
    return callbacks.Call([&] {
      nb::dict record;
      record["epoch"] = result.epoch;
      AddMetrics(result.training, "", record);
      if (result.validation)
        AddMetrics(*result.validation, "validation_", record);
      listener.attr("on_epoch")(record);
      return absl::OkStatus();
    });
  };
  callbacks.Run([&] { return Fit(self, data.batches(), options); });
}

// Calls a method that takes a batch.
template <typename Method>
auto OnBatch(Trainer& self, Method method, nb::handle batch) {
  const BorrowedTensors given(batch);
  return Unlocked([&] { return (self.*method)(given.tensors()); });
}

}  // namespace

void BindTrainer(nb::module_& module) {
  const auto any = nb::arg().none();
  const nb::call_guard<nb::gil_scoped_release> unlocked;
  BindBuilder(module);
  BindJob(module);
  module.def("create_trainer", CreateTrainer, any, any, any, any, any, any, any,
             any, any, any, any, any, any, any, any, any, any,
             nb::arg().none() = nb::none(), nb::arg() = false);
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
                          self.choices());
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
                           self.choices());
           })
      .def("export",
           [](const Trainer& self, const nb::bytes& path,
              const Metadata& metadata) {
             Unlocked([&, file = ToString(path)] {
               return self.Export(file, metadata);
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
      .def("steps", &Trainer::steps, unlocked)
      .def("choices",
           [](const Trainer& self) { return ToList(self.choices()); })
      .def("evaluate", EvaluateSource)
      .def("fit", FitSource, any, any, any, any, any, any, any);
}

}  // namespace benday::python
