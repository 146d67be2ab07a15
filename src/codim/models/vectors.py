"""Vectors of float32 for Numba, whose loops cannot otherwise keep many running sums in registers.

LLVM splits a vector into whatever registers the processor has. Arrays are flat, and indices are not checked.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model


class Vector(types.Type):
    def __init__(self, width: int) -> None:
        self.width = width
        super().__init__(f"Vector({width})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, ir.VectorType(ir.FloatType(), vector.width))


def _operation(define: Callable[..., Any]) -> Callable[..., Any]:
    """`define` gets a typing context and the arguments' types. Compiled code passes only the arguments."""
    operation: Callable[..., Any] = intrinsic(prefer_literal=True)(define)
    return operation


def _address(context: Any, builder: Any, signature: Any, arguments: Any, vector: Vector) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.bitcast(builder.gep(data, [arguments[1]]), context.get_value_type(vector).as_pointer())


@_operation
def load(_: Any, array: Any, index: Any, width: Any) -> Any:
    """array[index : index + width], for a constant `width`."""
    vector = Vector(width.literal_value)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments, vector), align=4)

    return vector(array, types.intp, width), generate


@_operation
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _address(context, builder, signature, arguments, vector), align=4)

    return types.void(array, types.intp, vector), generate


@_operation
def add_scaled(_: Any, total: Any, factor: Any, vector: Any) -> Any:
    """total + factor·vector."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        lanes, first = arguments[0].type, cgutils.int32_t(0)
        one = builder.insert_element(lanes(ir.Undefined), arguments[1], first)
        spread = builder.shuffle_vector(one, one, ir.VectorType(cgutils.int32_t, lanes.count)(None))
        product = builder.fmul(spread, arguments[2], flags=["contract"])
        return builder.fadd(arguments[0], product, flags=["contract"])

    return total(total, types.float32, vector), generate
