#include "fusion/overwrites.h"

#include <algorithm>
#include <map>
#include <set>

namespace rabbet::fusion {
namespace {

// An access, with the kernel and the program that make it.
struct Use {
  std::size_t kernel;
  const ir::Program* program;
  const ir::Access* access;
};

// By the split's numbers for buffers.
std::map<int, std::vector<Use>> uses_of_buffers(const Split& split) {
  std::map<int, std::vector<Use>> uses;
  for (std::size_t kernel = 0; kernel < split.kernels.size(); ++kernel) {
    for (const ir::Program* program : ir::programs_of(split.kernels[kernel].kernel)) {
      for (const ir::Access& access : program->accesses) {
        uses[split.kernels[kernel].buffers[access.buffer]].push_back({kernel, program, &access});
      }
    }
  }
  return uses;
}

bool is_same_element(const Use& load, const Use& store) {
  return load.program == store.program && ir::may_store_over_loads(*load.program) &&
         load.access->offset == store.access->offset;
}

// Whether the access is a matrix, and no vector, whose only use is to be added.
bool is_added_matrix(const Use& load) {
  const ir::Program& program = *load.program;
  int uses = 0;
  bool is_added = false;
  for (const ir::Instruction& instruction : program.instructions) {
    for (const int operand : instruction.operands) {
      const auto* source = program.instructions[operand].as<ir::scalar::Load>();
      if (source != nullptr && &program.accesses[source->access] == load.access) {
        ++uses;
        is_added = ir::applies(instruction, MapOp::add);
      }
    }
  }
  return uses == 1 && is_added && program.rows > 1 && program.columns > 1;
}

// `number` is the output's among the split's buffers.
void write_through_temporary(const Region& region, int output, int number, Split& split) {
  const ir::ValueId stored = region.graph.outputs[output];
  const ir::HostTensor tensor{region.graph.type(stored),
                              region.graph.producer(stored).as<ir::Store>()->strides};
  const int temporary = static_cast<int>(
      region.graph.inputs().size() + region.graph.outputs.size() + split.temporary_bytes.size());
  split.temporary_bytes.push_back(ir::span({tensor.type.shape, tensor.strides, 0}) *
                                  byte_size(tensor.type.dtype));
  for (SplitKernel& kernel : split.kernels) {
    std::ranges::replace(kernel.buffers, number, temporary);
  }

  Region copy{.output_alignments = {region.output_alignments[output]}};
  const ir::ValueId source = copy.graph.add_value(ir::Input{"in0", tensor}, {});
  copy.graph.outputs.push_back(copy.graph.add_value(ir::Store{tensor.strides}, {source}));
  SplitKernel kernel = split_region(copy, {})->kernels.front();
  for (int& buffer : kernel.buffers) {
    buffer = buffer == 0 ? temporary : number;
  }
  kernel.copy_reason = "an input is still read after its new value is";
  split.kernels.push_back(std::move(kernel));
}

}  // namespace

void protect_overwritten_inputs(const Region& region, InPlace in_place, Split& split) {
  if (region.overwrites.empty()) {
    return;
  }
  const int first_output = static_cast<int>(region.graph.inputs().size());
  std::map<int, std::vector<Use>> uses = uses_of_buffers(split);
  std::set<int> unsafe;
  for (const auto& [output, input] : region.overwrites) {
    for (const Use& store : uses[first_output + output]) {
      const bool reads_first =
          in_place == InPlace::any || !split.kernels[store.kernel].kernel.product;
      const auto is_safe = [&](const Use& load) {
        return load.kernel < store.kernel ||
               (is_same_element(load, store) &&
                (reads_first || (in_place == InPlace::added_matrix && is_added_matrix(load))));
      };
      if (store.access->is_store && !std::ranges::all_of(uses[input], is_safe)) {
        unsafe.insert(output);
      }
    }
  }
  for (const int output : unsafe) {
    write_through_temporary(region, output, first_output + output, split);
  }
}

}  // namespace rabbet::fusion
