// Binds BERT's blocks. An empty name stands for an absent tensor.

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <cstdint>
#include <optional>
#include <string>
#include <type_traits>
#include <variant>
#include <vector>

#include "models/bert/blocks.h"
#include "python/native/bert.h"

namespace benday::python {
namespace {

using bert::BlockBuilder;
using bert::Id;
using bert::Ids;
using Size = std::optional<int64_t>;

// `block` as a method that raises what went wrong in it.
template <typename Result, typename... Arguments>
auto Checked(Result (*block)(BlockBuilder&, Arguments...)) {
  return [block](BlockBuilder& b, Arguments... arguments) {
    Result result = block(b, arguments...);
    Check(b.TakeStatus());
    if constexpr (std::is_same_v<Result, bert::Embedded>) {
      return nb::make_tuple(result.rows, result.table);
    } else {
      return result;
    }
  };
}

bert::Activation Named(const std::string& activation) {
  return Check(bert::ActivationNamed(activation));
}

int64_t Width(BlockBuilder& b, const Id& x) {
  const Size width = b.SizeOf(x, -1);
  if (!width) {
    b.Fail(b.builder().Find(x) == nullptr ? "the model has no tensor '"
                                          : "the width is not known of '",
           x, "'");
  }
  return width.value_or(1);
}

Id Dense(BlockBuilder& b, const Id& x, int64_t in, int64_t out,
         const std::string& activation) {
  const bert::Activation function = Named(activation);
  return bert::Dense(b, x, in > 0 ? in : Width(b, x), out, function);
}

Id Output(BlockBuilder& b, const Id& x, int64_t in, const Id& residual) {
  return bert::Output(b, x, in > 0 ? in : Width(b, x), residual);
}

Id SaturateCast(BlockBuilder& b, const Id& x, const std::string& to) {
  const KnownTensor* known = b.builder().Find(x);
  const DType from = known != nullptr
                         ? known->info.dtype.value_or(b.config().dtype)
                         : b.config().dtype;
  return bert::SaturateCast(b, x, from, ToFloatType(to));
}

Id RelativePositions(BlockBuilder& b, int64_t length) {
  return bert::RelativePositions(b, b.Range(length));
}

Id RelativeEmbeddings(BlockBuilder& b, int64_t length, int64_t depth) {
  return bert::RelativeEmbeddings(b, b.Range(length), depth);
}

// `sizes` are the heads, their size and the two lengths, with 0 for a default.
Id Attention(BlockBuilder& b, const Id& from, const Id& to, const Id& bias,
             const Ints& sizes, const std::vector<std::string>& activations,
             bool flat) {
  const auto size = [&](int i) { return sizes.at(i) > 0 ? sizes[i] : Size(); };
  return bert::Attention(
      b, from, to, bias,
      {size(0), size(1), size(2), size(3), Named(activations.at(0)),
       Named(activations.at(1)), Named(activations.at(2)), flat});
}

bert::Embedded Encoder(BlockBuilder& b, const Id& ids, const Id& type_ids,
                       const Id& bias, const Id& position_ids) {
  return bert::Encoder(b, {ids, type_ids, bias, position_ids});
}

Id PretrainingLoss(BlockBuilder& b, const Id& words, const Id& next_sentence,
                   const Id& ids, const Id& weights, const Id& labels) {
  return bert::PretrainingLoss(b, words, next_sentence, {ids, weights, labels});
}

nb::dict Placement(BlockBuilder& b) {
  nb::dict attributes;
  for (const auto& [name, value] : b.defaults()) {
    attributes[ToText(name)] = std::get<int64_t>(value);
  }
  return attributes;
}

}  // namespace

void BindBertBlocks(nb::module_& module) {
  nb::class_<BlockBuilder>(module, "BertBlocks")
      .def(
          "__init__",
          [](BlockBuilder* self, ModelBuilder& builder, nb::handle config,
             nb::handle weights, int64_t seed) {
            new (self) BlockBuilder(builder, ToBertConfig(config),
                                    ToWeightSource(weights), seed);
          },
          nb::arg(), nb::arg(), nb::arg().none(), nb::arg(),
          nb::keep_alive<1, 2>())
      .def("layout", [](BlockBuilder& b) { return ToTuple(b.layout()); })
      .def("placement", Placement)
      .def("dense", Checked(Dense))
      .def("norm", Checked(bert::Norm))
      .def("saturate_cast", Checked(SaturateCast))
      .def("embedding_lookup", Checked(bert::EmbeddingLookup))
      .def("embedding_postprocessor", Checked(bert::EmbeddingPostprocessor))
      .def("relative_positions", Checked(RelativePositions))
      .def("relative_embeddings", Checked(RelativeEmbeddings))
      .def("attention_mask", Checked(bert::AttentionMask))
      .def("bias_from_mask", Checked(bert::BiasFromMask))
      .def("bias_from_thresholds", Checked(bert::BiasFromThresholds))
      .def("attention", Checked(Attention))
      .def("self_attention", Checked(bert::SelfAttention))
      .def("output", Checked(Output))
      .def("feed_forward", Checked(bert::FeedForward))
      .def("encoder_layer", Checked(bert::EncoderLayer))
      .def("encoder_stack", Checked(bert::EncoderStack))
      .def("encoder", Checked(Encoder))
      .def("token_at", Checked(bert::TokenAt))
      .def("tokens_at", Checked(bert::TokensAt))
      .def("pooler", Checked(bert::Pooler))
      .def("next_sentence_logits", Checked(bert::NextSentenceLogits))
      .def("class_logits", Checked(bert::ClassLogits))
      .def("word_logits", Checked(bert::WordLogits))
      .def("squad_logits", Checked(bert::SquadLogits))
      .def("log_probabilities", Checked(bert::LogProbabilities))
      .def("pretraining_loss", Checked(PretrainingLoss));
}

}  // namespace benday::python
