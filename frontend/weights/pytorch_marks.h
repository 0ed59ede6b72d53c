// What PyTorch's exporters leave in a file about its tensors.

#ifndef BENDAY_FRONTEND_WEIGHTS_PYTORCH_MARKS_H_
#define BENDAY_FRONTEND_WEIGHTS_PYTORCH_MARKS_H_

#include <cstdint>
#include <map>
#include <string>

#include "core/model/model.h"

namespace benday {

class PyTorchMarks {
 public:
  enum class Mark : uint8_t {
    kNone,
    kParameter,
    kBuffer,  // Or a plain tensor of the module.
    kEither,  // The older exporter names only those two.
  };

  explicit PyTorchMarks(const ModelGraph& graph);

  Mark Of(const std::string& initializer) const;

 private:
  std::map<std::string, Mark> recorded_;
  bool is_export_;
};

}  // namespace benday

#endif  // BENDAY_FRONTEND_WEIGHTS_PYTORCH_MARKS_H_
