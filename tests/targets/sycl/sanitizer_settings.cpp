// Lets the sanitizers, the leak checker included, live in one process with the SYCL runtime.

// The runtime frees some arrays from new[] with free(). And the leak checker crashes on the bounds
// that it guesses for the thread-local memory of libraries that were loaded late.
extern "C" const char* __asan_default_options() {
  return "alloc_dealloc_mismatch=0:intercept_tls_get_addr=0";
}

// The OpenCL adapter never frees a queue and its last event, which hold each other, nor the
// CPU device the names of a kernel's arguments.
extern "C" const char* __lsan_default_suppressions() {
  return "leak:libur_adapter_opencl.so\nleak:libintelocl.so\n";
}
