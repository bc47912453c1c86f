// What the loop skeletons share: the width of a run, the registers it takes, and the cost model.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "target/target.h"
#include "targets/cuda/gpu.h"
#include "targets/cuda/skeleton.h"

namespace rabbet::cuda {

struct LoopFacts {
  int width;
  bool ragged;        // the last run of a row may be short
  int fetched_words;  // registers that the loads of one run fill
  Size runs_per_row;  // the last one included
};

// `staged` marks the accesses that go through shared memory, and so suit any width.
LoopFacts describe_loop(const ir::Kernel& kernel, const std::vector<bool>& staged = {});

// Strided loads, such as a pool's, touch fewer cache lines in narrow runs, and take less arithmetic
// in wide ones. For a kernel that has any, this gives runs twice as wide, for the tuner to try.
std::optional<LoopFacts> describe_wider_loop(const ir::Kernel& kernel);

// How many runs a thread should load before it computes the first.
int runs_in_flight(const LoopFacts& facts);

struct LoopPlan {
  std::string name;
  SkeletonUse use;
  double traffic = 1;      // as a multiple of the least
  double round_trips = 1;  // to memory, one after another, in the life of a CTA
};

target::Candidate loop_candidate(const target::KernelPtr& kernel, LoopPlan plan, const Gpu& gpu);

}  // namespace rabbet::cuda
