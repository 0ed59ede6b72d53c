// Moves arrays, text and errors between Python and C++. All of it needs the
// GIL.

#ifndef BENDAY_PYTHON_NATIVE_CONVERT_H_
#define BENDAY_PYTHON_NATIVE_CONVERT_H_

#include <nanobind/nanobind.h>

#include <forward_list>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "core/base/status.h"
#include "core/base/tensor.h"
#include "core/model/model.h"
#include "python/native/callbacks.h"

namespace benday::python {

// Calls `work` without the GIL, and then checks its result. It is stopped with
// absl::CancelledError if the handler of a signal raises.
template <typename Work>
auto Unlocked(Work&& work) {
  return Callbacks().Run(std::forward<Work>(work));
}

// Unlike nanobind's conversion, this one accepts text that is not UTF-8.
nb::str ToText(std::string_view text);

inline std::string ToString(const nb::bytes& bytes) {
  return {bytes.c_str(), bytes.size()};
}

// A mapping of arrays, seen as tensors. Only arrays that are not already dense
// are copied.
class BorrowedTensors {
 public:
  explicit BorrowedTensors(nb::handle mapping);

  const TensorMap& tensors() const { return tensors_; }

 private:
  class Buffer {
   public:
    Buffer() = default;
    Buffer(const Buffer&) = delete;
    Buffer& operator=(const Buffer&) = delete;
    ~Buffer() { PyBuffer_Release(&view_); }

    // Fails unless `array` has dense, aligned elements of a type that we have.
    bool Open(nb::handle array, Tensor& tensor);

   private:
    Py_buffer view_ = {};
  };

  std::forward_list<Buffer> buffers_;
  TensorMap tensors_;
};

// A copy of the elements of an array.
Tensor ToTensor(const std::string& name, nb::handle array);

// A NumPy array that shares the elements.
nb::object ToArray(Tensor tensor);

// Takes the output of that name out of `tensors`: an array, a list of them, a
// list of dicts or None. Null if it is not there.
nb::object TakeOutput(TensorMap& tensors, const std::string& name);

// The `tensors` that `order` names, in that order.
template <typename Named>
nb::dict ToDict(TensorMap tensors, const std::vector<Named>& order) {
  nb::dict arrays;
  for (const Named& item : order) {
    if (const nb::object output = TakeOutput(tensors, item.name);
        output.is_valid()) {
      arrays[ToText(item.name)] = output;
    }
  }
  return arrays;
}

// `mapping`, with the lists and None that it has for `inputs` that are
// sequences and optionals as a session takes them.
nb::object WithoutContainers(nb::handle mapping,
                             const std::vector<ValueInfo>& inputs);

}  // namespace benday::python

#endif  // BENDAY_PYTHON_NATIVE_CONVERT_H_
