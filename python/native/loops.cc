#include "python/native/loops.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "frontend/fit.h"
#include "python/native/bindings.h"
#include "python/native/callbacks.h"

namespace benday::python {
namespace {

// A benday._loop.Source as batches, for as long as this object lives.
class BoundBatches {
 public:
  BoundBatches(Trainer& trainer, nb::handle source, Callbacks& callbacks) {
    const auto size = Field<std::optional<int64_t>>(source, "size");
    if (const nb::object arrays = source.attr("arrays"); !arrays.is_none()) {
      const TensorMap& data = arrays_.emplace(arrays).tensors();
      batches_ =
          Unlocked([&] { return SplitIntoBatches(trainer, data, size); });
      return;
    }
    batches_.count = size;
    batches_.can_reread = Field<bool>(source, "can_reread");
    if (Field<bool>(source, "is_fixed")) {
      batches_.fingerprint = [this, source, &callbacks] {
        return Fingerprint(source, callbacks);
      };
    }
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
  // The source's own, or else one of its rows.
  absl::StatusOr<std::string> Fingerprint(nb::handle source,
                                          Callbacks& callbacks) const {
    std::optional<std::string> own;
    ABSL_RETURN_IF_ERROR(callbacks.Call([&] {
      own = nb::cast<std::optional<std::string>>(source.attr("fingerprint")());
      return absl::OkStatus();
    }));
    if (own) return *own;
    uint64_t digest = 0;
    ABSL_RETURN_IF_ERROR(
        batches_.for_each(std::nullopt, [&](const TensorMap& batch) {
          digest = 3 * digest + DigestRows(batch);
          return absl::OkStatus();
        }));
    return absl::StrCat(absl::Hex(digest));
  }

  std::optional<BorrowedTensors> arrays_;
  Batches batches_;
};

void AddMetrics(const Metrics& metrics, const std::string& prefix,
                nb::dict& to) {
  to[ToText(prefix + "loss")] = metrics.loss;
  if (metrics.accuracy) to[ToText(prefix + "accuracy")] = *metrics.accuracy;
  if (metrics.f1) to[ToText(prefix + "f1")] = *metrics.f1;
}

// Running Python after every batch is also what lets Ctrl-C through.
ProgressCallback ReportTo(nb::handle listener, Callbacks& callbacks) {
  return [listener, &callbacks](const Progress& at) {
    return callbacks.Call([&] {
      listener.attr("on_batch")(at.epoch, at.done, at.total, at.loss,
                                at.step_loss);
      return absl::OkStatus();
    });
  };
}

}  // namespace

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
               const std::optional<nb::handle>& validation, nb::handle saving,
               nb::handle listener) {
  Callbacks callbacks;
  const BoundBatches data(self, source, callbacks);
  FitOptions options = {
      .epochs = epochs,
      .checkpoint = ToString(Field<nb::bytes>(saving, "checkpoint")),
      .checkpoint_seconds = Field<double>(saving, "seconds"),
      .resume = ToString(Field<nb::bytes>(saving, "resume")),
      .on_batch = ReportTo(listener, callbacks),
      .settings = Field<Settings>(saving, "settings"),
      .may_differ = Field<std::vector<std::string>>(saving, "may_differ"),
      .saves_sparingly = Field<bool>(saving, "sparingly")};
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

}  // namespace benday::python
