// What a Trainer is made with.

#ifndef BENDAY_FRONTEND_TRAINER_OPTIONS_H_
#define BENDAY_FRONTEND_TRAINER_OPTIONS_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/session/session.h"
#include "frontend/heads/classifier.h"
#include "frontend/lora/lora.h"
#include "frontend/loss.h"
#include "frontend/optimizer.h"
#include "frontend/runner.h"
#include "frontend/trainable.h"
#include "patterns/strategy/strategy.h"

namespace benday {

struct TrainerOptions {
  Loss loss;
  Optimizer optimizer;

  // What the loss and `num_classes` apply to; by default the first output.
  std::string output;

  // Gives the model a new last layer: see AddClassifier().
  std::optional<int64_t> num_classes;

  WeightSelection weights;
  std::optional<double> clip_norm;  // A bound on the norm of all gradients.

  // With a communicator, such as that of JoinMpiJob(), the run is distributed.
  SessionOptions session = {.device = kDefaultDevice};

  // Cuts each batch into this many parts, which the model sees in turn. They
  // give the loss and the gradients of the whole batch.
  int64_t accumulate = 1;

  std::optional<int64_t> memory_budget;  // A bound on a step's peak_bytes().

  // Divides each batch among this many copies of the model, and so into
  // `replicas` times `accumulate` parts.
  int64_t replicas = 1;

  Strategy strategy;  // All but its numbers of parts.

  // Keeps a half-precision model's weights and arithmetic as its file has them.
  // Nothing then guards against updates that are too small to register.
  bool keep_halves = false;

  // Instead of `clip_norm`: a bound on the norm of each gradient on its own, or
  // on the size of each element.
  std::optional<double> clip_tensor_norm;
  std::optional<double> clip_value;

  // Each rank, or else each replica, keeps only a piece of the optimizer's
  // state.
  bool shard_optimizer = false;

  // With `num_classes`: for each class, the old one whose weights it keeps.
  std::vector<std::optional<int64_t>> kept_classes;

  // Then only its branches and a new last layer train, unless `weights` says
  // otherwise.
  std::optional<LoRA> lora;

  std::optional<Pooling> pooling;  // With `num_classes`, on an encoder.
};

}  // namespace benday

#endif  // BENDAY_FRONTEND_TRAINER_OPTIONS_H_
