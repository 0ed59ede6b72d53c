#include "python/native/job.h"

#include <nanobind/stl/string.h>

#include <string>

#include "frontend/job.h"
#include "python/native/bindings.h"
#include "python/native/callbacks.h"

namespace benday::python {
namespace {

nb::object ShareErrors(const Job& self, nb::handle work) {
  Callbacks callbacks;
  nb::object result;
  const auto call = [&] {
    result = work();
    return absl::OkStatus();
  };
  callbacks.Run([&] {
    return self.ranks->ShareErrors([&] { return callbacks.Call(call); });
  });
  return result;
}

}  // namespace

void BindJob(nb::module_& module) {
  module.def("launched_processes", LaunchedProcesses);
  nb::class_<Job>(module, "Job")
      .def_static(
          "join",
          [] { return Job{Unlocked([] { return JoinMpiJob(Plugins()); })}; })
      .def("rank", [](const Job& self) { return self.ranks->rank(); })
      .def("size", [](const Job& self) { return self.ranks->size(); })
      .def("agree",
           [](const Job& self, const std::string& what) {
             Callbacks().Run([&] { return self.ranks->Agree(what); });
           })
      .def("from_first",
           [](const Job& self, const std::string& what,
              const std::string& text) {
             return Unlocked([&] { return self.ranks->Gather(what, text); })[0];
           })
      .def("from_rank",
           [](const Job& self, const std::string& what, const nb::bytes& bytes,
              int rank) {
             const std::string own =
                 rank == self.ranks->rank() ? ToString(bytes) : "";
             const std::string sent = Unlocked([&] {
                                        return self.ranks->Gather(what, own);
                                      }).at(rank);
             return nb::bytes(sent.data(), sent.size());
           })
      .def("share_errors", ShareErrors);
}

}  // namespace benday::python
