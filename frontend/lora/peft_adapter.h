// Reads and writes a folder in PEFT's format.

#ifndef BENDAY_FRONTEND_LORA_PEFT_ADAPTER_H_
#define BENDAY_FRONTEND_LORA_PEFT_ADAPTER_H_

#include <string>

#include "core/base/status.h"
#include "core/base/tensor.h"
#include "frontend/lora/branches.h"

namespace benday {

struct PeftAdapter {
  Branches branches;
  double dropout = 0;

  // By their names and in their layouts in PyTorch: the weights of modules that
  // train whole, and frozen ones that it brings along.
  TensorMap whole;
  TensorMap frozen;
};

// Refuses, by name, whatever would make PEFT compute something else.
absl::StatusOr<PeftAdapter> ReadPeftAdapter(const std::string& folder);

absl::Status WritePeftAdapter(const PeftAdapter& adapter,
                              const std::string& folder);

}  // namespace benday

#endif  // BENDAY_FRONTEND_LORA_PEFT_ADAPTER_H_
