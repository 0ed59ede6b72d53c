// Binds BERT's config and its whole models.

#include "python/native/bert.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "absl/strings/str_join.h"
#include "python/native/bindings.h"

namespace benday::python {
namespace {

using bert::Config;
using Names = std::array<std::string_view, 3>;

// In the order of each enum.
constexpr Names kPositions = {"absolute", "relative", "relative_sinusoidal"};
constexpr Names kModes = {"default", "pipelined", "phased"};
constexpr Names kPredicted = {"all", "listed", "first"};

template <typename Visitor>
void ForEachField(Config& c, const Visitor& visit) {
  visit("vocab_size", c.vocab_size);
  visit("hidden_size", c.hidden_size);
  visit("num_hidden_layers", c.num_hidden_layers);
  visit("num_attention_heads", c.num_attention_heads);
  visit("intermediate_size", c.intermediate_size);
  visit("max_position_embeddings", c.max_position_embeddings);
  visit("type_vocab_size", c.type_vocab_size);
  visit("sequence_length", c.sequence_length);
  visit("hidden_act", c.hidden_act);
  visit("layer_norm_eps", c.layer_norm_eps);
  visit("initializer_range", c.initializer_range);
  visit("training", c.training);
  visit("hidden_dropout_prob", c.hidden_dropout_prob);
  visit("attention_probs_dropout_prob", c.attention_probs_dropout_prob);
  visit("classifier_dropout", c.classifier_dropout);
  visit("dtype", c.dtype);
  visit("compute_dtype", c.compute_dtype);
  visit("attention_bias", c.attention_bias);
  visit("projection_bias", c.projection_bias);
  visit("split_qkv", c.split_qkv);
  visit("mask_score", c.mask_score);
  visit("positions", c.positions);
  visit("max_relative_position", c.max_relative_position);
  visit("one_hot_embeddings", c.one_hot_embeddings);
  visit("use_input_mask", c.use_input_mask);
  visit("use_token_type_ids", c.use_token_type_ids);
  visit("mask_tokens", c.mask_tokens);
  visit("attention_splits", c.attention_splits);
  visit("custom_attention", c.custom_attention);
  visit("projection_slices", c.projection_slices);
  visit("mode", c.mode);
  visit("encoder_start_ipu", c.encoder_start_ipu);
  visit("layers_per_ipu", c.layers_per_ipu);
  visit("phased_ipus", c.phased_ipus);
  visit("available_memory_proportion", c.available_memory_proportion);
}

template <typename T>
T Read(const char* name, nb::handle value) {
  T result = {};
  if (!nb::try_cast(value, result)) {
    Check(Invalid(name, " cannot be ", nb::repr(value).c_str()));
  }
  return result;
}

template <typename Enum>
Enum Choose(const char* name, const std::string& given, const Names& names) {
  const auto* found = std::ranges::find(names, given);
  if (found == names.end()) {
    Check(Invalid(name, " must be one of ", absl::StrJoin(names, ", "),
                  ", not '", given, "'"));
  }
  return static_cast<Enum>(found - names.begin());
}

template <typename T>
T FromPython(const char* name, nb::handle value) {
  const auto text = [&] { return Read<std::string>(name, value); };
  if constexpr (std::is_same_v<T, bert::Activation>) {
    return Check(bert::ActivationNamed(text()));
  } else if constexpr (std::is_same_v<T, bert::Positions>) {
    return Choose<T>(name, text(), kPositions);
  } else if constexpr (std::is_same_v<T, bert::Mode>) {
    return Choose<T>(name, text(), kModes);
  } else if constexpr (std::is_same_v<T, DType>) {
    return ToFloatType(text());
  } else if constexpr (std::is_same_v<T, std::optional<DType>>) {
    return value.is_none() ? T() : ToFloatType(text());
  } else {
    return Read<T>(name, value);
  }
}

template <typename T>
nb::object ToPython(const T& value) {
  if constexpr (std::is_same_v<T, bert::Activation>) {
    return ToText(bert::ActivationName(value));
  } else if constexpr (std::is_same_v<T, bert::Positions>) {
    return ToText(kPositions.at(static_cast<size_t>(value)));
  } else if constexpr (std::is_same_v<T, bert::Mode>) {
    return ToText(kModes.at(static_cast<size_t>(value)));
  } else if constexpr (std::is_same_v<T, DType>) {
    return ToText(LongDTypeName(value));
  } else if constexpr (std::is_same_v<T, std::optional<DType>>) {
    return value ? ToPython(*value) : nb::none();
  } else {
    return nb::cast(value);
  }
}

nb::tuple Build(nb::handle config, const std::string& task, int64_t num_labels,
                const std::string& predicted, bool pooler, bool loss,
                std::optional<int64_t> batch_size, nb::handle weights,
                int64_t seed, int64_t opset) {
  const Config read = ToBertConfig(config);
  const bert::ModelOptions options = {
      Check(bert::TaskNamed(task)),
      num_labels,
      Choose<bert::Predicted>("predicted", predicted, kPredicted),
      pooler,
      loss,
      batch_size,
      ToWeightSource(weights),
      seed,
      opset};
  bert::BuiltModel built =
      Unlocked([&] { return bert::BuildModel(read, options); });
  return nb::make_tuple(std::move(built.model), ToTuple(built.layout));
}

}  // namespace

Config ToBertConfig(nb::handle config) {
  Config read;
  ForEachField(read, [&]<typename T>(const char* name, T& field) {
    field = FromPython<T>(name, config.attr(name));
  });
  Check(read.Validate());
  return read;
}

nb::dict ToFields(Config config) {
  nb::dict fields;
  ForEachField(config, [&](const char* name, const auto& field) {
    fields[name] = ToPython(field);
  });
  return fields;
}

bert::WeightSource ToWeightSource(nb::handle weights) {
  if (weights.is_none()) return {};
  if (nb::isinstance<nb::str>(weights)) return bert::ZeroWeights();
  const BorrowedTensors given(weights);
  TensorMap copies;
  for (const auto& [name, tensor] : given.tensors()) {
    copies[name] = Check(tensor.Clone());
  }
  return [copies = std::move(copies)](const std::string& name,
                                      const TensorType& /*type*/) {
    const auto found = copies.find(name);
    return found != copies.end() ? std::optional(found->second) : std::nullopt;
  };
}

DType ToFloatType(const std::string& name) {
  const std::optional<DType> dtype = DTypeFromLongName(name);
  if (dtype && IsFloat(*dtype)) return *dtype;
  Check(Invalid("a type must be float16, bfloat16, float32 or float64, not '",
                name, "'"));
  return DType::kF32;
}

nb::tuple ToTuple(const bert::Layout& layout) {
  return nb::make_tuple(layout.ipus, layout.stages, layout.phases);
}

void BindBert(nb::module_& module) {
  // So that Python can derive from it.
  nb::borrow<nb::class_<Model>>(module.attr("Model"))
      .def(nb::init<const Model&>());
  module.def("bert_presets", [] {
    return nb::make_tuple(ToFields(Config::HuggingFace()),
                          ToFields(Config::Graphcore()),
                          ToFields(Config::Nezha()));
  });
  module.def("bert_fields",
             [](nb::handle config) { return ToFields(ToBertConfig(config)); });
  module.def("bert_build", Build, nb::arg(), nb::arg(), nb::arg(), nb::arg(),
             nb::arg(), nb::arg(), nb::arg().none(), nb::arg().none(),
             nb::arg(), nb::arg());
  BindBertBlocks(module);
}

}  // namespace benday::python
