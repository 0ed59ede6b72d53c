#include "models/bert/model.h"

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "core/model/model_builder.h"
#include "models/bert/blocks.h"

namespace benday::bert {
namespace {

constexpr int64_t kIgnoredLabel = -100;
constexpr int64_t kOldestModelOpset = 13;

Dim Axis(std::optional<int64_t> size, const char* symbol) {
  return size ? Dim{*size} : Dim{.symbol = symbol};
}

// The oldest version of the format that has `opset`.
int64_t FormatFor(int64_t opset) {
  if (opset < 19) return 8;
  if (opset < 21) return 9;
  return opset < 23 ? 10 : 11;
}

absl::Status CheckOptions(const Config& config, const ModelOptions& options) {
  if (options.opset < kOldestModelOpset) {
    return Invalid("a whole model needs opset ", kOldestModelOpset,
                   " or later, not ", options.opset);
  }
  if (options.batch_size.value_or(1) < 1) {
    return Invalid("batch_size must be positive");
  }
  if (options.task == Task::kEncoder && options.loss) {
    return Invalid("the task 'encoder' has no loss");
  }
  if (options.task == Task::kClassification && !options.pooler) {
    return Invalid("classification needs the pooler");
  }
  if (options.task == Task::kClassification && options.loss &&
      options.num_labels == 1) {
    return Invalid(
        "the model's own loss is a cross entropy, which is zero for ",
        "one class; give the trainer a loss instead");
  }
  if (options.task != Task::kPretraining &&
      options.predicted != Predicted::kAll) {
    return Invalid("only pretraining has tokens to predict");
  }
  if (options.predicted == Predicted::kFirst &&
      config.sequence_length.value_or(0) <= config.mask_tokens) {
    return Invalid("predicting the first tokens needs a sequence_length above ",
                   "mask_tokens (", config.mask_tokens, ")");
  }
  return absl::OkStatus();
}

class Assembler {
 public:
  Assembler(BlockBuilder& b, const ModelOptions& options)
      : b_(b),
        config_(b.config()),
        options_(options),
        batch_(Axis(options.batch_size, "batch")),
        sequence_(Axis(config_.sequence_length, "sequence")) {}

  void Run() {
    const auto [tokens, table] = Encoder(b_, AddEncoderInputs());
    switch (options_.task) {
      case Task::kEncoder:
        return Features(tokens);
      case Task::kClassification:
        return Classification(tokens);
      case Task::kSquad:
        return Squad(tokens);
      case Task::kPretraining:
        return Pretraining(tokens, table);
    }
  }

 private:
  Id Input(const char* name, std::vector<Dim> shape) {
    return b_.builder().AddInput(name, DType::kI64, std::move(shape));
  }

  Id Give(const char* name, const Id& x, std::vector<Dim> shape,
          std::optional<DType> dtype = std::nullopt) {
    Id named =
        b_.Node({.op_type = "Identity", .inputs = {x}, .outputs = {name}})[0];
    b_.builder().AddOutput(
        {named, dtype.value_or(config_.dtype), std::move(shape)});
    return named;
  }

  void GiveLoss(const Id& loss) { Give("loss", loss, {}, DType::kF32); }

  EncoderInputs AddEncoderInputs() {
    const std::vector<Dim> shape = {batch_, sequence_};
    const bool moved = options_.predicted == Predicted::kFirst;
    EncoderInputs inputs = {Input("input_ids", shape)};
    if (config_.use_input_mask && moved) {
      const Id count = Input("masked_count", {batch_});
      inputs.bias =
          BiasFromThresholds(b_, Input("padding_start", {batch_}), count);
    } else if (config_.use_input_mask) {
      inputs.bias = BiasFromMask(b_, Input("attention_mask", shape));
    }
    if (config_.use_token_type_ids) {
      inputs.type_ids = Input("token_type_ids", shape);
    }
    if (moved) inputs.position_ids = Input("position_ids", shape);
    return inputs;
  }

  // Of each row of `logits`, in float32. It is zero for an ignored label.
  Id RowLosses(const Id& logits, const Id& labels) {
    return b_.Cast(b_.Op("SoftmaxCrossEntropyLoss", {logits, labels},
                         {{"ignore_index", kIgnoredLabel},
                          {"reduction", std::string("none")}}),
                   DType::kF32);
  }

  Id MeanLoss(const Id& logits, const char* labels) {
    return b_.Reduce("ReduceMean", RowLosses(logits, Input(labels, {batch_})),
                     {}, /*keep=*/false);
  }

  void Features(const Id& tokens) {
    const Dim hidden = {config_.hidden_size};
    Give("last_hidden_state", tokens, {batch_, sequence_, hidden});
    if (!options_.pooler) return;
    Give("pooler_output", Pooler(b_, TokenAt(b_, tokens, 0)), {batch_, hidden});
  }

  void Classification(const Id& tokens) {
    const Id pooled = Pooler(b_, TokenAt(b_, tokens, 0));
    const Id logits =
        Give("logits", ClassLogits(b_, pooled, options_.num_labels),
             {batch_, {options_.num_labels}});
    if (options_.loss) GiveLoss(MeanLoss(logits, "labels"));
  }

  void Squad(const Id& tokens) {
    const Ids logits = SquadLogits(b_, tokens);
    Give("start_logits", logits[0], {batch_, sequence_});
    Give("end_logits", logits[1], {batch_, sequence_});
    if (!options_.loss) return;
    const Id sum = b_.Op("Add", {MeanLoss(logits[0], "start_positions"),
                                 MeanLoss(logits[1], "end_positions")});
    GiveLoss(b_.Mul(sum, b_.Scalar(DType::kF32, 0.5)));
  }

  Id WordLoss(const Id& logits, const Dim& count) {
    const Id labels = b_.Reshape(Input("labels", {batch_, count}), {-1});
    const Id ignored =
        b_.Op("Equal", {labels, b_.Scalar(DType::kI64, kIgnoredLabel)});
    const Id losses =
        RowLosses(b_.Reshape(logits, {-1, config_.vocab_size}), labels);
    return WeightedMean(b_, losses, b_.Op("Not", {ignored}));
  }

  void Pretraining(const Id& tokens, const Id& table) {
    const Predicted predicted = options_.predicted;
    const int64_t slots = config_.mask_tokens;
    const Dim count = predicted == Predicted::kAll ? sequence_ : Dim{slots};
    // Both heads pick their tokens first, so that only those leave this IPU.
    Id picked = tokens;
    if (predicted == Predicted::kFirst) picked = b_.Slice(tokens, 1, 0, slots);
    if (predicted == Predicted::kListed) {
      picked =
          TokensAt(b_, tokens, Input("masked_lm_positions", {batch_, count}));
    }
    const Id summary =
        options_.pooler
            ? TokenAt(b_, tokens, predicted == Predicted::kFirst ? slots : 0)
            : Id();

    const Id words = Give("prediction_logits", WordLogits(b_, picked, table),
                          {batch_, count, {config_.vocab_size}});
    Id loss = options_.loss ? WordLoss(words, count) : Id();
    if (options_.pooler) {
      const Id next =
          Give("seq_relationship_logits",
               NextSentenceLogits(b_, Pooler(b_, summary)), {batch_, {2}});
      if (options_.loss) {
        loss = b_.Add(loss, MeanLoss(next, "next_sentence_label"));
      }
    }
    if (options_.loss) GiveLoss(loss);
  }

  BlockBuilder& b_;
  const Config& config_;
  const ModelOptions& options_;
  Dim batch_;
  Dim sequence_;
};

}  // namespace

absl::StatusOr<Task> TaskNamed(std::string_view name) {
  if (name == "encoder") return Task::kEncoder;
  if (name == "classification") return Task::kClassification;
  if (name == "squad") return Task::kSquad;
  if (name == "pretraining") return Task::kPretraining;
  return Invalid("there is no task '", name,
                 "'; there are encoder, classification, squad and pretraining");
}

absl::StatusOr<BuiltModel> BuildModel(const Config& config,
                                      const ModelOptions& options) {
  ABSL_RETURN_IF_ERROR(config.Validate());
  ABSL_RETURN_IF_ERROR(CheckOptions(config, options));
  ModelBuilder builder(options.opset);
  builder.SetGraphName("bert");
  BlockBuilder b(builder, config, options.weights, options.seed);
  Assembler(b, options).Run();
  ABSL_RETURN_IF_ERROR(b.TakeStatus());
  ABSL_ASSIGN_OR_RETURN(Model model, std::move(builder).Build());
  model.ir_version = FormatFor(options.opset);
  RemoveUnused(model.graph);
  return BuiltModel{std::move(model), b.layout()};
}

}  // namespace benday::bert
