// The fixture of the tests that need DPC++.
#pragma once

#include <gtest/gtest.h>
#include <unistd.h>

#include <cstdlib>
#include <optional>
#include <string>

#include "error_of.h"
#include "rabbet/error.h"
#include "runtime/kernel_cache.h"
#include "targets/sycl/compiler.h"

namespace rabbet::test {

class WithToolchain : public testing::Test {
 protected:
  void SetUp() override {
    setenv("RABBET_CACHE_DIR", folder_.c_str(), 1);
    try {
      compiler_.emplace(sycl::Toolchain({}));
    } catch (const Error& error) {
      GTEST_SKIP() << error.what();
    }
  }

  std::shared_ptr<target::Binary> compile(const target::Source& source) {
    const auto binary = compiler_->compile({&source, 1}, cache_, [] {}).front();
    if (!binary) {
      throw Error(binary.refusal().reason);
    }
    return *binary;
  }

  // Kernels are found by their content, so runs of the tests can share them.
  const std::string folder_ = testing::TempDir() + "/rabbet-test-sycl-" + std::to_string(geteuid());
  runtime::KernelCache cache_{folder_ + "/kernels"};
  std::optional<sycl::Compiler> compiler_;
};

#define EXPECT_HOLDS(text, part) EXPECT_PRED_FORMAT2(testing::IsSubstring, part, text)

}  // namespace rabbet::test
