// What the kernels that run on oneDNN share.

#ifndef BENDAY_BACKENDS_CPU_ONEDNN_CALL_H_
#define BENDAY_BACKENDS_CPU_ONEDNN_CALL_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/types/span.h"
#include "backends/cpu/onednn/threads.h"
#include "backends/host/scratch.h"
#include "core/base/fork.h"
#include "core/base/status.h"
#include "core/plugin/backend.h"
#include "oneapi/dnnl/dnnl.hpp"
#include "oneapi/dnnl/dnnl_threadpool.hpp"

namespace benday::cpu {

using Desc = dnnl::memory::desc;

const dnnl::engine& Engine();
absl::Status ToStatus(dnnl_status_t status);
dnnl::primitive_attr WithOurScratch();

// Of f32 or bf16.
inline dnnl::memory::data_type OneDnnType(DType dtype) {
  return dtype == DType::kBF16 ? dnnl::memory::data_type::bf16
                               : dnnl::memory::data_type::f32;
}

// Of the code that `describe` finds. Empty if there is none but oneDNN's plain
// loops, which can be a thousand times slower.
std::string TunedCodeName(absl::FunctionRef<dnnl::primitive_desc()> describe);

// A primitive with its arguments described, so that a run only sets addresses.
class Call {
 public:
  Call(const dnnl::primitive_desc_base& desc, std::vector<int> roles,
       OneDnnThreads& threads, host::ScratchLayout& layout);

  // `memory` follows the roles.
  absl::Status Run(absl::Span<const void* const> memory, void* scratch) const;

 private:
  dnnl::primitive primitive_;
  dnnl::stream stream_;
  host::ScratchArray<std::byte> scratch_;
  std::vector<dnnl::memory> memories_;
  std::vector<dnnl_exec_arg_t> args_;
};

// For a class with Code(node, threads), scratch_bytes() and Run(args). A
// primitive divides its work when it is made, by oneDNN's maximum concurrency.
template <typename Code>
absl::StatusOr<Kernel> OneDnnKernelOf(const Node& node,
                                      const KernelContext& context) {
  // As measured: the code that oneDNN writes, and its tables.
  constexpr int64_t kHeldBytes = 200'000;
  const ForkDelay delay;  // oneDNN's cache has locks.
  ABSL_RETURN_IF_ERROR(
      ToStatus(dnnl_threadpool_interop_set_max_concurrency(context.threads)));
  try {
    const auto code = std::make_shared<Code>(node, context.threads);
    return Kernel{[code](const KernelArgs& args) { return code->Run(args); },
                  code->scratch_bytes(), kHeldBytes};
  } catch (const dnnl::error& error) {
    return Internal("oneDNN: ", error.what());
  }
}

}  // namespace benday::cpu

#endif  // BENDAY_BACKENDS_CPU_ONEDNN_CALL_H_
