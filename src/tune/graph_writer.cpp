#include "tune/graph_writer.h"

#include "ir/scalar_operations.h"

namespace rabbet::tune {

using ir::ValueId;

ValueId GraphWriter::map(MapOp op, std::vector<ValueId> operands) {
  const DType dtype = ir::result_dtype(op, graph_.dtype(operands.back()));
  return graph_.add_value(ir::Map{op, dtype}, std::move(operands));
}

ValueId GraphWriter::cast(ValueId value, DType dtype) {
  return graph_.dtype(value) == dtype ? value
                                      : graph_.add_value(ir::Map{MapOp::cast, dtype}, {value});
}

ValueId GraphWriter::widened(ValueId value) {
  const DType dtype = compute_type(graph_.dtype(value));
  return graph_.dtype(value) == dtype ? value
                                      : graph_.add_value(ir::Map{MapOp::convert, dtype}, {value});
}

ValueId GraphWriter::constant(ValueId like, double value) {
  const ir::Type type = graph_.type(like);
  return is_float(type.dtype) ? constant(type, value)
                              : constant(type, Size(static_cast<std::int64_t>(value)));
}

ValueId GraphWriter::constant(const ir::Type& type, ir::Scalar value) {
  const Shape shape = type.shape;  // `type` may be the graph's, which moves as it grows
  const ValueId scalar = graph_.add_value(ir::Constant{type.dtype, std::move(value)}, {});
  return expand(graph_.add_value(ir::View{ir::Reshape{Shape(shape.size(), 1)}}, {scalar}), shape);
}

ValueId GraphWriter::expand(ValueId value, const Shape& shape) {
  return graph_.add_value(ir::View{ir::Expand{shape}}, {value});
}

ValueId GraphWriter::position(const Shape& shape, const std::vector<int>& axes) {
  // NOLINTNEXTLINE(performance-unnecessary-copy-initialization): adding a node may move `shape`
  const Shape whole = shape;
  Shape counted(shape.size(), 1);
  for (const int axis : axes) {
    counted[axis] = shape[axis];
  }
  const ValueId iota = graph_.add_value(ir::Iota{element_count(counted)}, {});
  return expand(graph_.add_value(ir::View{ir::Reshape{counted}}, {iota}), whole);
}

}  // namespace rabbet::tune
