// oneDNN's matrix multiplication, through the C interface of version 2 or 3, opened at run time.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "rabbet/dtype.h"
#include "support/refusable.h"

namespace rabbet::cpu {

// [batch, rows, columns]; an extent of 1 is broadcast.
struct MatmulOperand {
  DType dtype;
  std::array<std::int64_t, 3> shape, strides;

  bool operator==(const MatmulOperand&) const = default;
};

struct MatmulProblem {
  MatmulOperand left, right, result;
  std::optional<MatmulOperand> bias;
  int threads;

  bool operator==(const MatmulProblem&) const = default;
};

struct MatmulAddresses {
  void *left, *right, *result, *bias, *workspace;
};

// A planned multiplication. Several threads may run the same one at once.
class Matmul {
 public:
  virtual ~Matmul() = default;
  virtual std::int64_t workspace_bytes() const = 0;
  // Has oneDNN generate its code. Call it before `run`.
  virtual void prepare() = 0;
  virtual void run(const MatmulAddresses& addresses, int threads) const = 0;
};

// Refuses if oneDNN is not installed, or has only slow or inexact code for the problem.
// Describing costs up to a millisecond, so equal problems share a result while someone holds it.
Refusable<std::shared_ptr<Matmul>> describe_matmul(const MatmulProblem& problem,
                                                   const std::vector<std::string>& library_folders);

}  // namespace rabbet::cpu
