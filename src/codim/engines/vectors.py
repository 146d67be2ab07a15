"""Short vectors for Numba, which LLVM keeps in whatever registers the processor has.

On rows of a hundred numbers, a loop that LLVM vectorises by itself spends most of its time in its remainder. Vectors
take + − * / with each other and with numbers, and <, > or != gives an integer with a bit a lane. No index is
checked.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

LANES, BLOCK, STRIP = 16, 32, 64
_FUSED = ("contract", "nsz")  # NaN keeps its meaning, so that divergence shows


class Lanes(types.Type):
    def __init__(self, real: Any, width: int) -> None:
        self.real, self.width = real, width
        super().__init__(f"Lanes({real}, {width})")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        super().__init__(manager, lanes, ir.VectorType(manager.lookup(lanes.real).get_value_type(), lanes.width))


def _operation(define: Callable[..., Any]) -> Callable[..., Any]:
    """Make an intrinsic. `define` gets a typing context and the arguments' types; callers pass only the arguments."""
    operation: Callable[..., Any] = intrinsic(define)
    return operation


def _address(context: Any, builder: Any, signature: Any, arguments: Any, lanes: Lanes) -> Any:
    kind, index = signature.args[:2]
    places = zip(cgutils.unpack_tuple(builder, arguments[1]), index, strict=True)
    indices = [context.cast(builder, place, integer, types.intp) for place, integer in places]
    array = context.make_array(kind)(context, builder, arguments[0])
    pointer = cgutils.get_item_pointer(context, builder, kind, array, indices)
    return builder.bitcast(pointer, context.get_value_type(lanes).as_pointer())


def loader(width: int) -> Callable[..., Any]:
    """Make the operation (array, index) → `width` numbers from there on, along the last axis."""

    def load(_: Any, array: Any, index: Any) -> Any:
        lanes = Lanes(array.dtype, width)

        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return builder.load(_address(context, builder, signature, arguments, lanes), align=4)

        return (lanes(array, index), generate) if array.layout == "C" else None

    return _operation(load)


load, load_block, load_strip = loader(LANES), loader(BLOCK), loader(STRIP)


@_operation
def store(_: Any, array: Any, index: Any, lanes: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _address(context, builder, signature, arguments, lanes), align=4)

    return (types.void(array, index, lanes), generate) if (array.layout, array.dtype) == ("C", lanes.real) else None


@_operation
def where(_: Any, bits: Any, lanes: Any) -> Any:
    """Zero in the lanes whose bit is not set."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        flags = builder.trunc(arguments[0], ir.IntType(lanes.width))
        flags = builder.bitcast(flags, ir.VectorType(ir.IntType(1), lanes.width))
        return builder.select(flags, arguments[1], arguments[1].type(None))

    return lanes(types.int64, lanes), generate


@_operation
def total(_: Any, lanes: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        zero = arguments[0].type.element(0)
        return _call(builder, "vector.reduce.fadd", lanes, zero, arguments[0], flags=("reassoc", "nsz"))

    return lanes.real(lanes), generate


@_operation
def largest(_: Any, lanes: Any) -> Any:
    """The greatest of lanes that hold no NaN."""
    return lanes.real(lanes), lambda _, builder, __, arguments: _call(
        builder, "vector.reduce.fmax", lanes, *arguments, flags=("nnan", "nsz")
    )


@_operation
def sqrt(_: Any, lanes: Any) -> Any:
    return lanes(lanes), lambda _, builder, __, arguments: _call(builder, "sqrt", lanes, *arguments)


@_operation
def lowest(_: Any, bits: Any) -> Any:
    """The place of the lowest set bit."""
    return types.int64(types.int64), lambda _, builder, __, arguments: builder.cttz(arguments[0], cgutils.true_bit)


def _call(builder: Any, name: str, lanes: Lanes, *values: Any, flags: tuple[str, ...] = ()) -> Any:
    kind = ir.FunctionType(
        values[-1].type.element if "reduce" in name else values[-1].type, [value.type for value in values]
    )
    function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{lanes.width}f{lanes.real.bitwidth}")
    return builder.call(function, values, fastmath=flags)


def _extend(function: Callable[..., Any], build: Callable[..., Any], result: Any = None) -> None:
    """Teach Numba `function` of two vectors, or of a vector and a number, which stands for every lane."""

    def lanes_among(*kinds: Any) -> Any:
        return next((kind for kind in kinds if isinstance(kind, Lanes)), None)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        lanes, values = lanes_among(*signature.args), []
        for value, kind in zip(arguments, signature.args, strict=True):
            if kind != lanes:
                number, blank = context.cast(builder, value, kind, lanes.real), context.get_value_type(lanes)(None)
                one = builder.insert_element(blank, number, cgutils.int32_t(0))
                value = builder.shuffle_vector(one, blank, ir.VectorType(cgutils.int32_t, lanes.width)(None))
            values.append(value)
        return build(builder, *values)

    type_callable(function)(
        lambda _: lambda left, right: lanes_among(left, right) and (result or lanes_among(left, right))
    )
    for kinds in ((Lanes, Lanes), (Lanes, types.Number), (types.Number, Lanes)):
        lower_builtin(function, *kinds)(generate)


def _bits(builder: Any, flags: Any) -> Any:
    return builder.zext(builder.bitcast(flags, ir.IntType(flags.type.count)), ir.IntType(64))


def larger(lanes: Any, other: Any) -> Any:
    """The greater in each lane, and `other` in place of NaN."""
    raise NotImplementedError("only compiled code has vectors")


def capped(lanes: Any, cap: Any) -> Any:
    """The lesser in each lane, and `cap` in place of NaN."""
    raise NotImplementedError("only compiled code has vectors")


_extend(operator.add, lambda builder, left, right: builder.fadd(left, right, flags=_FUSED))
_extend(operator.sub, lambda builder, left, right: builder.fsub(left, right, flags=_FUSED))
_extend(operator.mul, lambda builder, left, right: builder.fmul(left, right, flags=_FUSED))
_extend(operator.truediv, lambda builder, left, right: builder.fdiv(left, right))
_extend(operator.gt, lambda builder, left, right: _bits(builder, builder.fcmp_ordered(">", left, right)), types.int64)
_extend(operator.lt, lambda builder, left, right: _bits(builder, builder.fcmp_ordered("<", left, right)), types.int64)
_extend(operator.ne, lambda builder, one, other: _bits(builder, builder.fcmp_unordered("!=", one, other)), types.int64)
_extend(larger, lambda builder, lanes, other: builder.select(builder.fcmp_ordered(">", lanes, other), lanes, other))
_extend(capped, lambda builder, lanes, cap: builder.select(builder.fcmp_ordered("<", lanes, cap), lanes, cap))
