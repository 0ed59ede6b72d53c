#include "backends/cpu/onednn/call.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "oneapi/dnnl/dnnl_debug.h"

namespace benday::cpu {

const dnnl::engine& Engine() {
  static const auto* const kEngine = [] {
    // Executables keep their own primitives, so oneDNN's cache need only serve
    // the like layers of one model. By default it grows for hundreds of shapes.
    constexpr int kCachedPrimitives = 128;
    dnnl::set_primitive_cache_capacity(
        std::min(dnnl::get_primitive_cache_capacity(), kCachedPrimitives));
    return new dnnl::engine(dnnl::engine::kind::cpu, 0);
  }();
  return *kEngine;
}

absl::Status ToStatus(dnnl_status_t status) {
  if (status == dnnl_success) return absl::OkStatus();
  return {status == dnnl_out_of_memory ? absl::StatusCode::kResourceExhausted
                                       : absl::StatusCode::kInternal,
          absl::StrCat("oneDNN failed: ", dnnl_status2str(status))};
}

dnnl::primitive_attr WithOurScratch() {
  dnnl::primitive_attr attr;
  attr.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  return attr;
}

std::string TunedCodeName(absl::FunctionRef<dnnl::primitive_desc()> describe) {
  const ForkDelay delay;
  try {
    const std::string name = describe().impl_info_str();
    return name.starts_with("ref") ? "" : name;
  } catch (const dnnl::error&) {
    return "";
  }
}

Call::Call(const dnnl::primitive_desc_base& desc, std::vector<int> roles,
           OneDnnThreads& threads, host::ScratchLayout& layout)
    : primitive_(desc.get()),
      stream_(dnnl::threadpool_interop::make_stream(Engine(), &threads)),
      scratch_(layout.Add<std::byte>(
          static_cast<int64_t>(desc.scratchpad_desc().get_size()))) {
  roles.push_back(DNNL_ARG_SCRATCHPAD);
  for (const int role : roles) {
    memories_.emplace_back(desc.query_md(dnnl::query::exec_arg_md, role),
                           Engine(), nullptr);
    args_.push_back({role, memories_.back().get()});
  }
}

absl::Status Call::Run(absl::Span<const void* const> memory,
                       void* scratch) const {
  for (size_t i = 0; i < memory.size(); ++i) {
    ABSL_RETURN_IF_ERROR(ToStatus(dnnl_memory_set_data_handle(
        args_[i].memory, const_cast<void*>(memory[i]))));
  }
  ABSL_RETURN_IF_ERROR(ToStatus(
      dnnl_memory_set_data_handle(args_.back().memory, scratch_.In(scratch))));
  // On the cpu this finishes before it returns.
  return ToStatus(dnnl_primitive_execute(primitive_.get(), stream_.get(),
                                         static_cast<int>(args_.size()),
                                         args_.data()));
}

}  // namespace benday::cpu
