// How much memory the process can have.

#ifndef BENDAY_CORE_BASE_MACHINE_MEMORY_H_
#define BENDAY_CORE_BASE_MACHINE_MEMORY_H_

#include <cstdint>
#include <string>

namespace benday {

// The least of the installed memory and the limits of the process and of its
// control groups, whose files are looked for under `root`. Linux promises more
// than this, and kills a process that takes it at its word.
int64_t MachineMemoryBytes(const std::string& root = "/");

}  // namespace benday

#endif  // BENDAY_CORE_BASE_MACHINE_MEMORY_H_
