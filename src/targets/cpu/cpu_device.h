// The CPU as a device: ordinary memory, and work that is done when its launch returns.
#pragma once

#include <memory>

#include "runtime/device.h"
#include "targets/cpu/compiler.h"
#include "targets/cpu/machine.h"

namespace rabbet::cpu {

// Both must outlive the device.
std::unique_ptr<runtime::Device> make_device(const Machine& machine, const Compiler& compiler);

}  // namespace rabbet::cpu
