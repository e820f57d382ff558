// What the libFuzzer harnesses share.
#pragma once

#include <fuzzer/FuzzedDataProvider.h>

#undef NDEBUG
#include <cassert>

// Each harness defines this, and asserts what must hold of any input.
void fuzz(FuzzedDataProvider& input);

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  FuzzedDataProvider input(data, size);
  fuzz(input);
  return 0;
}
