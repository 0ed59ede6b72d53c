// Whole BERT models, with the inputs and outputs of `transformers`.
//
//   ABSL_ASSIGN_OR_RETURN(
//       BuiltModel built,
//       BuildModel(Config::HuggingFace(), {.task = Task::kClassification}));

#ifndef BENDAY_MODELS_BERT_MODEL_H_
#define BENDAY_MODELS_BERT_MODEL_H_

#include <cstdint>
#include <optional>
#include <string_view>

#include "core/base/status.h"
#include "core/model/model.h"
#include "models/bert/config.h"
#include "models/bert/weights.h"

namespace benday::bert {

// Each reads input_ids, attention_mask and token_type_ids, which are int64
// [batch, sequence]. Its weights are those under Embedding/ and Layer{i}/, and:
enum class Task : uint8_t {
  // NSP/PoolW, PoolB. Gives last_hidden_state and pooler_output.
  kEncoder,
  // NSP/PoolW, PoolB and Classifier/W, B. Gives logits. Its loss reads labels.
  kClassification,
  // Squad/SquadW, SquadB. Gives start_logits and end_logits. Its loss reads
  // start_positions and end_positions.
  kSquad,
  // CLS/, MLM/ and NSP/. Gives prediction_logits and seq_relationship_logits.
  // Its loss reads labels, of which -100 is ignored, and next_sentence_label.
  kPretraining,
};

// "encoder", "classification", "squad" or "pretraining".
absl::StatusOr<Task> TaskNamed(std::string_view name);

// The tokens that pretraining predicts, and that its labels are for.
enum class Predicted : uint8_t {
  kAll,
  kListed,  // Those of the input masked_lm_positions [batch, mask_tokens].

  // The first mask_tokens, where Graphcore's data moves them. Then the inputs
  // position_ids, masked_count [batch] and padding_start [batch] take the place
  // of attention_mask.
  kFirst,
};

struct ModelOptions {
  Task task = Task::kEncoder;
  int64_t num_labels = 2;  // Of classification.
  Predicted predicted = Predicted::kAll;

  // Without it, an encoder has no pooler_output, and pretraining has nothing
  // about the next sentence.
  bool pooler = true;

  // Adds the inputs of the task's loss, and the float32 output "loss", last.
  bool loss = false;

  std::optional<int64_t> batch_size;  // Else each batch has its own.
  WeightSource weights;               // Optional.
  int64_t seed = 0;                   // For the weights that it does not give.
  int64_t opset = 20;                 // At least 13.
};

// What the placements of a model's nodes ask of a session.
struct Layout {
  int64_t ipus = 1;
  int64_t stages = 1;
  int64_t phases = 1;
};

struct BuiltModel {
  Model model;
  Layout layout;
};

// With config.training, the Dropout nodes are in training mode.
absl::StatusOr<BuiltModel> BuildModel(const Config& config,
                                      const ModelOptions& options);

}  // namespace benday::bert

#endif  // BENDAY_MODELS_BERT_MODEL_H_
