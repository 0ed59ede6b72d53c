#include "frontend/decoders/generator.h"

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "frontend/decoders/decoder_inputs.h"
#include "frontend/inference_form.h"
#include "frontend/model_queries.h"
#include "frontend/weights/frozen_weights.h"

namespace benday {
namespace {

constexpr char kLast[] = "benday/last";
constexpr char kScores[] = "benday/scores";

int64_t RoomFor(size_t tokens, size_t least) {
  return static_cast<int64_t>(std::bit_ceil(std::max(tokens, least)));
}

Tensor Row(const Ints& values) {
  return Tensor::Of<int64_t>({1, std::ssize(values)}, values);
}

}  // namespace

absl::StatusOr<Generator> Generator::Create(const Registry& registry,
                                            Model model,
                                            SessionOptions options) {
  model = InferenceForm(std::move(model));
  ModelGraph& graph = model.graph;
  const std::vector<std::string> outputs = NamesOf(graph.outputs);
  if (graph.FindInput(kTokenIds) == nullptr ||
      std::ranges::count(outputs, "logits") == 0) {
    return Invalid(
        "a language model takes 'input_ids' and gives 'logits', but this one "
        "takes ",
        ListNames(NamesOf(graph.RequiredInputs())), " and gives ",
        ListNames(outputs));
  }
  Generator generator;
  generator.has_positions_ = graph.FindInput(kPositionIds) != nullptr;
  generator.pads_right_ = CountsItsMask(graph);
  std::vector<std::string> wanted = {kScores};
  if (graph.FindInput(kAttentionMask) != nullptr &&
      (generator.has_positions_ || generator.pads_right_)) {
    for (const ValueInfo& input : graph.inputs) {
      if (!input.name.starts_with(kPastPrefix)) continue;
      wanted.push_back(absl::StrCat(
          kPresentPrefix, generator.caches_.emplace_back(
                              input.name.substr(kPastPrefix.size()))));
    }
  }
  graph.inputs.push_back({kLast, DType::kI64});
  graph.nodes.push_back(
      {"Gather", {"logits", kLast}, {kScores}, {{"axis", 1}}});

  ABSL_ASSIGN_OR_RETURN(generator.session_,
                        Session::Create(registry, std::move(options)));
  ABSL_RETURN_IF_ERROR(MoveLargeInitializers(graph, *generator.session_));
  for (const bool uses_cache : {false, true}) {
    if (uses_cache && generator.caches_.empty()) break;
    auto filled = std::make_shared<Model>(model);
    FillDecoderInputs(*filled, uses_cache);
    Session::TaskId& task = uses_cache ? generator.later_ : generator.first_;
    ABSL_ASSIGN_OR_RETURN(task, generator.session_->AddTask({filled, wanted}));
  }
  return generator;
}

absl::StatusOr<Tensor> Generator::Run(Session::TaskId task, TensorMap inputs,
                                      int64_t last) {
  inputs[kLast] = Tensor::Of<int64_t>({}, {last});
  ABSL_ASSIGN_OR_RETURN(outputs_, session_->Run(task, inputs));
  const Tensor& scores = outputs_.at(kScores);
  if (scores.shape().size() != 2)
    return Invalid("the model's logits are not [batch, length, vocabulary]");
  return scores.Reshaped({scores.size()}).Cast(DType::kF32);
}

// No token sees what follows it, so that needs no mask.
absl::StatusOr<Tensor> Generator::RunWhole(int64_t length) {
  Ints padded = tokens_;
  padded.resize(length);
  return Run(first_, {{kTokenIds, Row(padded)}}, std::ssize(tokens_) - 1);
}

absl::StatusOr<Tensor> Generator::Start(const Ints& prompt) {
  if (prompt.empty()) return Invalid("the prompt has no tokens");
  tokens_ = prompt;
  return RunWhole(std::ssize(prompt));
}

absl::Status Generator::Keep(const Tensor& present, int64_t tokens,
                             int64_t capacity, Tensor& past) const {
  TensorType type = present.type();
  if (type.rank() != 4 || type.shape[2] < tokens) {
    return Invalid("the model's cache is ", type.ToString(),
                   ", which does not hold ", tokens, " tokens");
  }
  const int64_t had = std::exchange(type.shape[2], capacity);
  if (!past.has_data() || past.type() != type) {
    ABSL_ASSIGN_OR_RETURN(past, Tensor::Zeros(type));
  }
  const int64_t width = type.shape[3] * ByteWidth(type.dtype);
  const int64_t from = pads_right_ ? 0 : had - tokens;
  const int64_t to = pads_right_ ? 0 : capacity - tokens;
  for (int64_t head = 0; head < type.shape[1]; ++head) {
    std::copy_n(
        static_cast<const char*>(present.data()) + (head * had + from) * width,
        tokens * width,
        static_cast<char*>(past.mutable_data()) +
            (head * capacity + to) * width);
  }
  return absl::OkStatus();
}

absl::StatusOr<Tensor> Generator::Append(int64_t token) {
  constexpr size_t kLeastText = 32;
  constexpr size_t kLeastCache = 128;
  if (outputs_.empty()) return Invalid("there is no prompt to append to");
  const int64_t earlier = std::ssize(tokens_);
  tokens_.push_back(token);
  if (caches_.empty()) return RunWhole(RoomFor(tokens_.size(), kLeastText));

  const int64_t total = RoomFor(tokens_.size(), kLeastCache);
  for (const std::string& cache : caches_) {
    ABSL_RETURN_IF_ERROR(Keep(outputs_.at(absl::StrCat(kPresentPrefix, cache)),
                              earlier, total - 1,
                              pasts_[absl::StrCat(kPastPrefix, cache)]));
  }
  Ints mask(total);
  std::fill_n(pads_right_ ? mask.begin() : mask.end() - earlier - 1,
              earlier + 1, 1);
  TensorMap inputs = pasts_;
  inputs[kTokenIds] = Row({token});
  inputs[kAttentionMask] = Row(mask);
  if (has_positions_) inputs[kPositionIds] = Row({earlier});
  return Run(later_, std::move(inputs), 0);
}

}  // namespace benday
