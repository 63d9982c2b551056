"""Vectors of eight numbers as a Numba type, in generic LLVM IR that suits any processor.

Arithmetic, comparisons and bitwise operators work lane by lane, and repeat a scalar operand.
Integer lanes are int64, whatever the array that they were loaded from, until `narrow` makes them
int32. Those fit one register of AVX2, which also has more instructions for them.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import lower_builtin, models, register_model, type_callable

from gputrees.kernels.cpu.processor import has_feature
from gputrees.kernels.cpu.simd import conversions
from gputrees.kernels.jit.numba_private import array_fields, emit_array, emit_bounds_check
from gputrees.kernels.rules.primitives import broadcast_like

WIDTH = 8
_INDEX = ir.IntType(32)
_BYTE_POINTER = ir.IntType(8).as_pointer()
Emitter = Callable[..., Any]


class Vector(types.Type):
    """The Numba type of eight lanes of `dtype`."""

    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Vector({dtype})")

    def of(self, dtype: Any) -> "Vector":
        """A vector of another dtype. `rules.primitives` knows vectors by this method."""
        return Vector(dtype)

    def emit_cast(self, builder: Any, name: str, value: Any, target: Any) -> Any:
        """One of LLVM's casts, in the form that is quickest on this processor."""
        if self.dtype == types.int32 and name == "uitofp":
            name = "sitofp"  # the lanes are not negative
        elif self.dtype != types.int32 and conversions.ARE_NEEDED:
            if name in ("uitofp", "sitofp"):
                return conversions.integers_to_floats(builder, value, name == "sitofp")
            if name == "fptosi":
                return conversions.floats_to_integers(builder, value)
        return getattr(builder, name)(value, target)


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Vector) -> None:
        element = manager.lookup(lanes.dtype).get_value_type()
        super().__init__(manager, lanes, ir.VectorType(element, WIDTH))


_INTEGERS, _NARROW = Vector(types.int64), Vector(types.int32)
_COMPARISONS = {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}
_ARITHMETIC = {  # Python's name: LLVM's, for integers and for floats
    "add": ("add", "fadd"),
    "sub": ("sub", "fsub"),
    "mul": ("mul", "fmul"),
    "truediv": (None, "fdiv"),
    "and_": ("and_", None),
    "or_": ("or_", None),
    "xor": ("xor", None),
    "lshift": ("shl", None),
    "rshift": ("ashr", None),
}


def _apply(builder: Any, name: str, lanes: Vector, a: Any, b: Any) -> Any:
    is_float = isinstance(lanes.dtype, types.Float)
    if name in _COMPARISONS:
        compare = builder.fcmp_ordered if is_float else builder.icmp_signed
        return compare(_COMPARISONS[name], a, b)
    if name in ("min", "max"):
        return builder.select(_apply(builder, "lt" if name == "min" else "gt", lanes, a, b), a, b)
    return getattr(builder, str(_ARITHMETIC[name][is_float]))(a, b)


def _define_binary(function: Any, name: str) -> None:
    def typer(a: Any, b: Any) -> Vector | None:
        lanes = a if isinstance(a, Vector) else b
        if not isinstance(lanes, Vector) or (isinstance(b, Vector) and b != lanes):
            return None
        return Vector(types.boolean) if name in _COMPARISONS else lanes

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        lanes = next(kind for kind in signature.args if isinstance(kind, Vector))
        operands = zip(arguments, signature.args, strict=True)
        return _apply(
            builder, name, lanes, *(broadcast_like(context, builder, *o, lanes) for o in operands)
        )

    type_callable(function)(lambda context: typer)
    for kinds in ((Vector, Vector), (Vector, types.Number), (types.Number, Vector)):
        lower_builtin(function, *kinds)(emit)


for _name in (*_COMPARISONS, *_ARITHMETIC):
    _define_binary(getattr(operator, _name), _name)
for _name in ("add", "or_"):
    _define_binary(getattr(operator, f"i{_name.rstrip('_')}"), _name)
for _function in (min, max):
    _define_binary(_function, _function.__name__)


def instruction(result: Callable[..., Any], *, name: str = "") -> Callable[[Emitter], Emitter]:
    """Make `emit(context, builder, *operands)` callable from kernels; `result` gives its type.

    Each operand is a pair of an LLVM value and its Numba type.
    """

    def define(emit: Emitter) -> Emitter:
        def stub(*arguments: Any) -> Any:
            raise NotImplementedError("only compiled code can call this")

        def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            value = emit(context, builder, *zip(arguments, signature.args, strict=True))
            return context.get_dummy_value() if value is None else value

        stub.__name__, stub.__doc__ = name or emit.__name__, emit.__doc__
        type_callable(stub)(lambda context: result)
        lower_builtin(stub, types.VarArg(types.Any))(lower)
        return stub

    return define


def _widened(dtype: Any) -> Vector:
    return Vector(dtype) if isinstance(dtype, types.Float) else _INTEGERS


def pointer_to(context: Any, builder: Any, array: Any, index: Any, count: int) -> Any:
    """The address of `count` consecutive elements of a contiguous one-dimensional array."""
    view = array_fields(context, builder, *array)
    position = context.cast(builder, *index, types.intp)
    emit_bounds_check(context, builder, position, count, view.nitems)
    element = context.get_data_type(array[1].dtype)
    address = builder.gep(view.data, [position])
    return builder.bitcast(address, ir.VectorType(element, count).as_pointer())


def resized(builder: Any, vector: Any, element: Any) -> Any:
    """A vector of integers truncated, or extended with zeros, to `element`. Floats stay."""
    if not isinstance(vector.type.element, ir.IntType):
        return vector
    resize = builder.zext if vector.type.element.width < element.width else builder.trunc
    return resize(vector, ir.VectorType(element, WIDTH))


def _widen(builder: Any, vector: Any) -> Any:
    return resized(builder, vector, ir.IntType(64))


@instruction(lambda value: _NARROW)
def narrow(context: Any, builder: Any, value: Any) -> Any:
    """Lanes of int32: the low half of each integer, or the whole part of each float."""
    if isinstance(value[1].dtype, types.Float):
        return builder.fptosi(value[0], context.get_value_type(_NARROW))
    return resized(builder, value[0], _INDEX)


@instruction(lambda value: _INTEGERS)
def widen(context: Any, builder: Any, value: Any) -> Any:
    """Lanes of int64; narrow ones count as unsigned."""
    return _widen(builder, value[0])


@instruction(lambda value: _widened(value))
def broadcast(context: Any, builder: Any, value: Any) -> Any:
    """A scalar in every lane."""
    return broadcast_like(context, builder, value[0], value[1], _widened(value[1]))


@instruction(lambda: _INTEGERS)
def iota(context: Any, builder: Any) -> Any:
    """0, 1, ... 7."""
    return context.get_value_type(_INTEGERS)(list(range(WIDTH)))


@instruction(lambda array, index: _widened(array.dtype))
def load(context: Any, builder: Any, array: Any, index: Any) -> Any:
    """`array[index:index + 8]`; narrow integers count as unsigned."""
    return _widen(builder, builder.load(pointer_to(context, builder, array, index, WIDTH), align=1))


@instruction(lambda value: _NARROW)
def broadcast_narrow(context: Any, builder: Any, value: Any) -> Any:
    """`narrow(broadcast(value))`, of an integer."""
    return broadcast_like(context, builder, value[0], value[1], _NARROW)


@instruction(lambda: _NARROW)
def iota_narrow(context: Any, builder: Any) -> Any:
    """`narrow(iota())`."""
    return context.get_value_type(_NARROW)(list(range(WIDTH)))


@instruction(lambda array, index: _NARROW)
def load_narrow(context: Any, builder: Any, array: Any, index: Any) -> Any:
    """`narrow(load(array, index))`, of integers."""
    lanes = builder.load(pointer_to(context, builder, array, index, WIDTH), align=1)
    return resized(builder, lanes, _INDEX)


@instruction(lambda array, index, value: types.none)
def store(context: Any, builder: Any, array: Any, index: Any, value: Any) -> None:
    """Set `array[index:index + 8]`, with integers resized to fit."""
    vector = resized(builder, value[0], context.get_data_type(array[1].dtype))
    builder.store(vector, pointer_to(context, builder, array, index, WIDTH), align=1)


@instruction(lambda array, index, count: _widened(array.dtype))
def load_some(context: Any, builder: Any, array: Any, index: Any, count: Any) -> Any:
    """As `load`, of float64, but it reads only the first `count` and has 0 in any other lanes."""
    vector, integers = ir.VectorType(ir.DoubleType(), WIDTH), context.get_value_type(_INTEGERS)
    pointer = builder.bitcast(pointer_to(context, builder, array, index, 1), vector.as_pointer())
    limit = broadcast_like(context, builder, count[0], count[1], _INTEGERS)
    mask = builder.icmp_signed("<", integers(list(range(WIDTH))), limit)
    kind = ir.FunctionType(vector, [pointer.type, _INDEX, mask.type, vector])
    function = builder.module.declare_intrinsic("llvm.masked.load.v8f64.p0", fnty=kind)
    return builder.call(function, [pointer, _INDEX(8), mask, vector(None)])


@instruction(lambda array, index: types.int64)
def load_word(context: Any, builder: Any, array: Any, index: Any) -> Any:
    """Eight bytes as one integer, with the first lowest."""
    return builder.bitcast(
        builder.load(pointer_to(context, builder, array, index, 8), align=1), ir.IntType(64)
    )


@instruction(lambda array, index: types.UniTuple(_INTEGERS, 2))
def load_pairs(context: Any, builder: Any, array: Any, index: Any) -> Any:
    """The even and the odd elements of sixteen int64."""
    both = builder.load(pointer_to(context, builder, array, index, 2 * WIDTH), align=1)
    places = (ir.VectorType(_INDEX, WIDTH)(list(range(odd, 2 * WIDTH, 2))) for odd in range(2))
    halves = [builder.shuffle_vector(both, both, half) for half in places]
    return context.make_tuple(builder, types.UniTuple(_INTEGERS, 2), halves)


@instruction(lambda array, index, evens, odds: types.none)
def store_pairs(context: Any, builder: Any, array: Any, index: Any, evens: Any, odds: Any) -> None:
    """The inverse of `load_pairs`."""
    places = ir.VectorType(_INDEX, 2 * WIDTH)([i // 2 + i % 2 * WIDTH for i in range(2 * WIDTH)])
    both = builder.shuffle_vector(evens[0], odds[0], places)
    builder.store(both, pointer_to(context, builder, array, index, 2 * WIDTH), align=1)


@instruction(lambda array, index, first, second: types.none)
def add_pair(context: Any, builder: Any, array: Any, index: Any, first: Any, second: Any) -> None:
    """Add to two neighbouring int64 with one instruction."""
    pointer, pair = pointer_to(context, builder, array, index, 2), ir.VectorType(ir.IntType(64), 2)
    amounts = builder.insert_element(pair(ir.Undefined), first[0], _INDEX(0))
    amounts = builder.insert_element(amounts, second[0], _INDEX(1))
    builder.store(builder.add(builder.load(pointer, align=1), amounts), pointer, align=1)


@instruction(lambda array, base, offsets: _widened(array.dtype))
def gather(context: Any, builder: Any, array: Any, base: Any, offsets: Any) -> Any:
    """`array[base + offsets]`, by scalar loads: hardware cannot gather bytes."""
    result = ir.VectorType(context.get_data_type(array[1].dtype), WIDTH)(ir.Undefined)
    for lane in map(_INDEX, range(WIDTH)):
        index = builder.add(base[0], builder.extract_element(offsets[0], lane))
        element = builder.load(pointer_to(context, builder, array, (index, types.intp), 1), align=1)
        result = builder.insert_element(result, builder.extract_element(element, _INDEX(0)), lane)
    return _widen(builder, result)


@instruction(lambda value, lane: value.dtype)
def at(context: Any, builder: Any, value: Any, lane: Any) -> Any:
    """One lane."""
    return builder.extract_element(value[0], lane[0])


@instruction(lambda value, lane, scalar: value)
def with_lane(context: Any, builder: Any, value: Any, lane: Any, scalar: Any) -> Any:
    """The vector with one lane replaced."""
    return builder.insert_element(value[0], context.cast(builder, *scalar, value[1].dtype), lane[0])


@instruction(lambda value, positions: value)
def permute(context: Any, builder: Any, value: Any, positions: Any) -> Any:
    """`value[positions]`. To put some lanes before the others, `compress` is quicker."""
    vector, places = value[0], resized(builder, positions[0], _INDEX)
    if has_feature("avx2") and value[1].dtype.bitwidth == 32:
        return permute_32_bit_parts(builder, vector, places)
    if has_feature("avx2") and not has_feature("avx512f"):  # the low halves, then the high
        bits = builder.bitcast(vector, context.get_value_type(_INTEGERS))
        low, high = (
            _widen(builder, permute_32_bit_parts(builder, resized(builder, half, _INDEX), places))
            for half in (bits, builder.lshr(bits, bits.type(32)))
        )
        return builder.bitcast(builder.or_(low, builder.shl(high, bits.type(32))), vector.type)
    result = vector.type(ir.Undefined)  # LLVM finds the instruction for this, where there is one
    for lane in map(_INDEX, range(WIDTH)):
        element = builder.extract_element(vector, builder.extract_element(positions[0], lane))
        result = builder.insert_element(result, element, lane)
    return result


def permute_32_bit_parts(builder: Any, register: Any, places: Any) -> Any:
    """Emit the instruction of AVX2 or AVX-512 that reorders a register's 8 or 16 parts."""
    name = "llvm.x86.avx2.permd" if places.type.count == 8 else "llvm.x86.avx512.permvar.si.512"
    kind = ir.FunctionType(places.type, [places.type] * 2)
    function = builder.module.declare_intrinsic(name, fnty=kind)
    permuted = builder.call(function, [builder.bitcast(register, places.type), places])
    return builder.bitcast(permuted, register.type)


@instruction(lambda array, index: types.none)
def prefetch(context: Any, builder: Any, array: Any, index: Any) -> None:
    """Start to fetch `array[index]`; the index need not be valid."""
    address = builder.gep(array_fields(context, builder, *array).data, [index[0]])
    address = builder.bitcast(address, _BYTE_POINTER)
    kind = ir.FunctionType(ir.VoidType(), [address.type, _INDEX, _INDEX, _INDEX])
    function = builder.module.declare_intrinsic("llvm.prefetch.p0", fnty=kind)
    builder.call(function, [address, _INDEX(0), _INDEX(3), _INDEX(1)])


@instruction(lambda target, source: types.none)
def copy(context: Any, builder: Any, target: Any, source: Any) -> None:
    """Copy between contiguous arrays of one size; Numba's slice assignment needs its runtime."""
    to, origin = (array_fields(context, builder, *array) for array in (target, source))
    addresses = [builder.bitcast(view.data, _BYTE_POINTER) for view in (to, origin)]
    n_bytes, is_volatile = builder.mul(to.nitems, to.itemsize), ir.IntType(1)(0)
    kinds = [_BYTE_POINTER, _BYTE_POINTER, n_bytes.type]
    memcpy = builder.module.declare_intrinsic("llvm.memcpy", kinds)
    builder.call(memcpy, [*addresses, n_bytes, is_volatile])


def _reduction(name: str) -> Emitter:
    """An instruction that folds the lanes into a scalar by a binary operator."""

    @instruction(lambda value: value.dtype, name=f"reduce_{name}")
    def reduce(context: Any, builder: Any, value: Any) -> Any:
        vector, lanes = value
        for step in (4, 2, 1):
            partners = ir.VectorType(_INDEX, WIDTH)([lane ^ step for lane in range(WIDTH)])
            shuffled = builder.shuffle_vector(vector, vector, partners)
            vector = _apply(builder, name, lanes, vector, shuffled)
        return builder.extract_element(vector, _INDEX(0))

    return reduce


@instruction(lambda value: value)
def prefix_sum(context: Any, builder: Any, value: Any) -> Any:
    """In each lane, the sum of the integers up to and including it."""
    vector = value[0]
    for step in (1, 2, 4):
        sources = [lane - step if lane >= step else WIDTH for lane in range(WIDTH)]
        lower = builder.shuffle_vector(
            vector, vector.type(None), ir.VectorType(_INDEX, WIDTH)(sources)
        )
        vector = builder.add(vector, lower)
    return vector


reduce_add, reduce_min, reduce_max, reduce_or = map(_reduction, ("add", "min", "max", "or_"))


@instruction(lambda mask: types.int64)
def bitmask(context: Any, builder: Any, mask: Any) -> Any:
    """A bit for each true lane."""
    return builder.zext(builder.bitcast(mask[0], ir.IntType(WIDTH)), ir.IntType(64))


@instruction(lambda value: types.unliteral(value))
def count_bits(context: Any, builder: Any, value: Any) -> Any:
    """Count the set bits of an int64, or of each lane."""
    kind = value[0].type
    name = f"llvm.ctpop.v8{kind.element}" if isinstance(value[1], Vector) else "llvm.ctpop.i64"
    function = builder.module.declare_intrinsic(name, fnty=ir.FunctionType(kind, [kind]))
    return builder.call(function, [value[0]])


@instruction(lambda array, index: types.int64)
def take_flags(context: Any, builder: Any, array: Any, index: Any) -> Any:
    """A bit for each of 64 bytes that is not zero. The bytes are cleared."""
    pointer = pointer_to(context, builder, array, index, 64)
    flags = builder.load(pointer, align=1)
    builder.store(flags.type(None), pointer, align=1)
    return builder.bitcast(builder.icmp_unsigned("!=", flags, flags.type(None)), ir.IntType(64))


@instruction(lambda array, index, value, skipped: types.int64)
def count_at_most(
    context: Any, builder: Any, array: Any, index: Any, value: Any, skipped: Any
) -> Any:
    """How many of sixteen floats, not counting the first `skipped`, are <= `value`."""
    bounds = builder.load(pointer_to(context, builder, array, index, 16), align=1)
    first = builder.insert_element(bounds.type(ir.Undefined), value[0], _INDEX(0))
    repeated = builder.shuffle_vector(first, first, ir.VectorType(_INDEX, 16)(None))
    bits = builder.bitcast(builder.fcmp_ordered("<=", bounds, repeated), ir.IntType(16))
    bits = builder.lshr(
        builder.zext(bits, ir.IntType(64)), context.cast(builder, *skipped, types.int64)
    )
    return builder.ctpop(bits)


@instruction(lambda array: array.copy(ndim=1))
def flat(context: Any, builder: Any, array: Any) -> Any:
    """A one-dimensional view of a C-contiguous array; Numba's `ravel` needs its runtime."""
    source, kind = array_fields(context, builder, *array), array[1].copy(ndim=1)
    return emit_array(context, builder, kind, source.data, source.nitems, source.itemsize)


@instruction(lambda array: types.int64)
def itemsize(context: Any, builder: Any, array: Any) -> Any:
    """`array.itemsize` as a constant. Numba's is a variable, whose test would stay in a loop."""
    return context.get_constant(types.int64, array[1].dtype.bitwidth // 8)
