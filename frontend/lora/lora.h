// Low-rank adaptation: frozen linear layers, each with a branch that trains.

#ifndef BENDAY_FRONTEND_LORA_LORA_H_
#define BENDAY_FRONTEND_LORA_LORA_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace benday {

// Each target gains alpha / rank * dropout(x) A' B', with the f32 weights
// NAME.lora_A [rank, in] and NAME.lora_B [out, rank].
struct LoRA {
  bool operator==(const LoRA&) const = default;

  int64_t rank = 16;
  double alpha = 32;
  double dropout = 0;

  // Glob patterns for NAME, or for its end after a dot. By default, every
  // linear layer but the one that gives the scores.
  std::optional<std::vector<std::string>> targets;

  // A folder of PEFT's to start from. It decides the rank, alpha and targets,
  // and the dropout unless that is given.
  std::string adapter;
};

}  // namespace benday

#endif  // BENDAY_FRONTEND_LORA_LORA_H_
