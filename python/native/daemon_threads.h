// Lets the interpreter exit while a daemon thread is in native code.

#ifndef BENDAY_PYTHON_NATIVE_DAEMON_THREADS_H_
#define BENDAY_PYTHON_NATIVE_DAEMON_THREADS_H_

namespace benday::python {

// Before 3.14, an exiting Python ends a thread that asks for the GIL by
// unwinding it, which aborts the process if a destructor did the asking. After
// this call, such a thread waits for the exit instead, as it does from 3.14 on.
void ParkDaemonThreadsAtExit();

}  // namespace benday::python

#endif  // BENDAY_PYTHON_NATIVE_DAEMON_THREADS_H_
