// Binds the job that mpirun started.

#ifndef BENDAY_PYTHON_NATIVE_JOB_H_
#define BENDAY_PYTHON_NATIVE_JOB_H_

#include <memory>

#include "core/plugin/communicator.h"
#include "python/native/convert.h"

namespace benday::python {

struct Job {
  std::shared_ptr<Communicator> ranks;
};

void BindJob(nb::module_& module);

}  // namespace benday::python

#endif  // BENDAY_PYTHON_NATIVE_JOB_H_
