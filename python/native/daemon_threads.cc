#include "python/native/daemon_threads.h"

#include <Python.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <exception>

namespace benday::python {

void ParkDaemonThreadsAtExit() {
  static const std::terminate_handler kPrevious = std::set_terminate([] {
    const bool unwound_by_python = Py_IsInitialized() == 0 &&
                                   syscall(SYS_gettid) != getpid() &&
                                   std::current_exception() == nullptr;
    if (!unwound_by_python) kPrevious();
    while (true) pause();
  });
}

}  // namespace benday::python
