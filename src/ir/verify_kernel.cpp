#include "ir/verify_kernel.h"

#include <algorithm>
#include <bit>

#include "ir/loop_parts.h"
#include "ir/operand_loops.h"
#include "ir/products.h"
#include "ir/size_text.h"
#include "ir/verify_program.h"
#include "support/fail.h"

namespace rabbet::ir {
namespace {

using Kind = ProgramRole::Kind;

Shape space_of(const Program& program) {
  return {program.batch, program.rows, program.columns};
}

std::ptrdiff_t count_yields(const Program& program) {
  return std::ranges::count_if(program.instructions, [](const Instruction& instruction) {
    return instruction.as<scalar::Yield>() != nullptr;
  });
}

class KernelVerifier {
 public:
  explicit KernelVerifier(const Kernel& kernel) : kernel_(kernel) {}

  void verify() && {
    check_buffers();
    if (kernel_.parts.empty()) {
      reject("parts", "a {} kernel cannot have 0", kernel_.product ? "product" : "loop");
    }
    find_stores();
    if (kernel_.product) {
      check_products();
    } else {
      check_loops();
    }
  }

 private:
  template <class... Args>
  [[noreturn]] void reject(const std::string& place, fmt::format_string<Args...> format,
                           Args&&... args) const {
    internal_error("kernel {}: {}: {}", kernel_.name, place,
                   fmt::format(format, std::forward<Args>(args)...));
  }

  void check_buffers() const {
    for (std::size_t number = 0; number < kernel_.buffers.size(); ++number) {
      const KernelBuffer& buffer = kernel_.buffers[number];
      if (!std::has_single_bit(static_cast<unsigned>(buffer.alignment)) || buffer.alignment > 16) {
        reject(fmt::format("b{}", number), "the alignment {} is no power of two up to 16",
               buffer.alignment);
      }
      if (buffer.elements < 1 || (buffer.by_value && buffer.elements != 1)) {
        reject(fmt::format("b{}", number), "a buffer{} cannot have {} elements",
               buffer.by_value ? " that is passed by value" : "", size_text(buffer.elements));
      }
    }
  }

  void find_stores() {
    for (const Program* program : programs_of(kernel_)) {
      for (const Access& access : program->accesses) {
        if (access.is_store) {
          stores_.push_back(&access);
        }
      }
    }
  }

  bool is_written(int buffer) const {
    return std::ranges::find(stores_, buffer, &Access::buffer) != stores_.end();
  }

  void check_program(const Program& program, const ProgramRole& role) const {
    verify_program(kernel_, program, role);
    for (const Access& load : program.accesses) {
      if (load.is_store || !is_written(load.buffer)) {
        continue;
      }
      const auto is_same_element = [&](const Access& store) {
        return store.is_store && store.buffer == load.buffer && store.offset == load.offset;
      };
      if (role.yields || std::ranges::none_of(program.accesses, is_same_element)) {
        reject(role.place, "it reads b{}[{}] while the kernel writes that buffer", load.buffer,
               index_text(load.offset));
      }
    }
  }

  void check_space(const Program& program, const Shape& space, const std::string& place) const {
    if (space_of(program) != space) {
      reject(place, "the program runs over {} instead of {}", size_text(space_of(program)),
             size_text(space));
    }
  }

  void check_mask(const BlockMask& mask, const Shape& space, const std::string& place) const {
    if (mask.rows < 1 || mask.columns < 1) {
      reject(place, "its blocks are empty");
    }
    const Shape blocks{space[0], ceil_div(space[1], mask.rows), ceil_div(space[2], mask.columns)};
    check_space(mask.program, blocks, place);
    check_program(mask.program, {Kind::block_mask, place, DType::boolean});
  }

  void check_matrix(const Matrix& matrix, const Shape& space, DType dtype,
                    const std::string& place) const {
    if (matrix.buffer < 0 || matrix.buffer >= std::ssize(kernel_.buffers)) {
      reject(place, "there is no buffer b{}", matrix.buffer);
    }
    const KernelBuffer& buffer = kernel_.buffers[matrix.buffer];
    if (buffer.dtype != dtype) {
      reject(place, "b{} is {}, but the product is in {}", matrix.buffer, name_of(buffer.dtype),
             name_of(dtype));
    }
    if (buffer.by_value || is_written(matrix.buffer)) {
      reject(place, "b{} is {}", matrix.buffer,
             buffer.by_value ? "passed by value" : "written by the same kernel");
    }
    const Strides strides{matrix.batch_stride, matrix.row_stride, matrix.column_stride};
    if (std::ranges::min(strides) < 0 || matrix.offset < 0 ||
        matrix.offset + span({space, strides, 0}) > buffer.elements) {
      reject(place, "{} with strides {} at offset {} does not lie within the {} elements of b{}",
             size_text(space), size_text(strides), size_text(matrix.offset),
             size_text(buffer.elements), matrix.buffer);
    }
  }

  void check_operand(const Operand& operand, const Shape& space, DType dtype,
                     const std::string& place) const {
    if (const auto* matrix = operand.as<Matrix>()) {
      check_matrix(*matrix, space, dtype, place);
    } else if (const auto* program = operand.as<Program>()) {
      check_space(*program, space, place);
      check_program(*program, {Kind::operand, place, dtype});
    } else {
      reject(place, "it is chained, but is not the left operand of a product after a link");
    }
  }

  void check_part(const Part& part, const ProgramRole& role) const {
    check_program(part.program, role);
    if (part.operand_loop) {
      const std::string place = role.place + ", operand loop";
      check_program(part.operand_loop->program, {Kind::loop, place});
      if (!sums_operand(kernel_, part)) {
        reject(place, "it does not just sum a stored operand over K");
      }
    }
    if (!part.visited_tiles) {
      return;
    }
    if (role.kind == Kind::link || part.program.grouping || partner_distance(part.program) != 0) {
      reject(role.place,
             "a link, or a part with reduction groups or partners, visits all its tiles");
    }
    check_mask(*part.visited_tiles, space_of(part.program), role.place + ", visited tiles");
  }

  void check_loops() const {
    for (std::size_t number = 0; number < kernel_.parts.size(); ++number) {
      const Part& part = kernel_.parts[number];
      const std::string place = fmt::format("part {}", number);
      if (!kernel_.links.empty() || !part.rights.empty() || !part.side_products.empty()) {
        reject(place, "a loop kernel has neither links nor right operands");
      }
      check_part(part, {Kind::loop, place});
      if (kernel_.parts.size() > 1 && !can_be_loop_part(part.program)) {
        reject(
            place,
            "one of several parts may only be pointwise, or reduce a single row or whole columns");
      }
    }
  }

  // `prefix` starts each place in a message, and `link` is the program just before the product.
  void check_left(const Product& product, const Program* link, const std::string& prefix) const {
    const Program& last = kernel_.parts.front().program;
    const Shape space{left_batches(product, last.batch), last.rows, product.k};
    if (product.k < 1) {
      reject(prefix + "product", "K is {}", size_text(product.k));
    }
    if (link == nullptr) {
      check_operand(product.left, space, product.dtype, prefix + "left operand");
    } else if (product.left.as<Chained>() == nullptr) {
      reject(prefix + "left operand", "it follows a link, but is not chained");
    } else if (link->columns != product.k) {
      reject(prefix + "left operand", "K is {}, but the link before it has {} columns",
             size_text(product.k), size_text(link->columns));
    }
    if (product.visited_k) {
      check_mask(*product.visited_k, space, prefix + "visited blocks of K");
    }
  }

  void check_scales(const Product& product, const Part& part, const std::string& place) const {
    if (part.right_scales.size() != (product.left_scales ? part.rights.size() : 0)) {
      reject(place, "either all operands have scales, or none");
    }
    if (!product.left_scales) {
      return;
    }
    const Program& program = part.program;
    const Size blocks = ceil_div(product.k, scale_block);
    check_operand({*product.left_scales}, {program.batch, program.rows, blocks}, DType::f32,
                  "left scales");
    for (const Program& scales : part.right_scales) {
      check_operand({scales}, {program.batch, blocks, program.columns}, DType::f32,
                    place + ", right scales");
    }
  }

  void check_part_of_product(const Product& product, const Part& part, ProgramRole role) const {
    const Program& last = kernel_.parts.front().program;
    const Size& columns = part.program.columns;
    check_space(part.program, {last.batch, last.rows, columns}, role.place);
    if (part.rights.empty()) {
      reject(role.place, "it has no right operand");
    }
    role.accumulators = static_cast<int>(part.rights.size() + part.side_products.size());
    role.accumulator_dtype = accumulator_type(product.dtype);
    check_part(part, role);
    if (byte_size(product.dtype) == 1 && (!kernel_.links.empty() || !part.side_products.empty())) {
      reject(role.place, "a product of 8 bits is in no chain and has no side products");
    }
    check_scales(product, part, role.place);
    const bool may_mix = is_fp8(product.dtype) && is_fp8(right_dtype(kernel_));
    for (std::size_t number = 0; number < part.rights.size(); ++number) {
      check_operand(part.rights[number], {right_batches(product, last.batch), product.k, columns},
                    may_mix ? right_dtype(kernel_) : product.dtype,
                    fmt::format("{}, right operand {}", role.place, number));
    }
    for (const SideProduct& side : part.side_products) {
      const std::string prefix = role.place + ", side product, ";
      check_left({side.left, product.dtype, side.k}, role.previous_link, prefix);
      check_operand(side.right, {last.batch, side.k, columns}, product.dtype,
                    prefix + "right operand");
    }
    if (role.previous_link != nullptr &&
        count_yields(*role.previous_link) != 1 + std::ssize(part.side_products)) {
      reject(role.place, "it has {} side products, but the link before it yields {} operands",
             part.side_products.size(), count_yields(*role.previous_link));
    }
  }

  void check_segments(const Segments& segments) const {
    const Size& batch = kernel_.parts.front().program.batch;
    if (segments.count < 1 || batch != (segments.along == Segmented::k ? segments.count : 1)) {
      reject("segments", "there are {}, and the parts have a batch of {}",
             size_text(segments.count), size_text(batch));
    }
    if (std::ranges::any_of(forms_of(kernel_), [](Form form) {
          return form == Form::chain || form == Form::side_products || form == Form::block_mask;
        })) {
      reject("segments", "the kernel also has links, side products or block masks");
    }
    check_matrix({segments.buffer, segments.offset, 0, 0, 1}, {1, 1, segments.count}, DType::i32,
                 "segments");
  }

  void check_products() const {
    if (const std::optional<Segments>& segments = kernel_.product.value().segments) {
      check_segments(*segments);
    }
    const Program* previous = nullptr;
    for (std::size_t number = 0; number < kernel_.links.size(); ++number) {
      const Link& link = kernel_.links[number];
      const bool is_last = number + 1 == kernel_.links.size();
      const Product& next = is_last ? *kernel_.product : kernel_.links[number + 1].product;
      const std::string place = fmt::format("link {}", number);
      check_left(link.product, previous, place + ", ");
      check_part_of_product(
          link.product, link.part,
          {.kind = Kind::link, .place = place, .yields = next.dtype, .previous_link = previous});
      previous = &link.part.program;
    }
    check_left(*kernel_.product, previous, "");
    for (std::size_t number = 0; number < kernel_.parts.size(); ++number) {
      const std::string place = fmt::format("part {}", number);
      check_part_of_product(*kernel_.product, kernel_.parts[number],
                            {.kind = Kind::epilogue, .place = place, .previous_link = previous});
    }
  }

  const Kernel& kernel_;
  std::vector<const Access*> stores_;
};

}  // namespace

void verify(const Kernel& kernel) {
  KernelVerifier(kernel).verify();
}

}  // namespace rabbet::ir
