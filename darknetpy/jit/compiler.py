"""The Numba extensions that compile a kernel to LLVM IR: the vector type, its operators and the primitives."""

import operator
from collections.abc import Callable, Iterator
from functools import cache
from inspect import Parameter, Signature
from typing import Any

import numba
from llvmlite import binding, ir
from numba import types
from numba.extending import lower_builtin, models, register_model, type_callable

from darknetpy.jit.emit import FLOAT, INT, LONG, POINTER, SHORT, VECTOR, advanced, retyped, splat
from darknetpy.jit.kernel import NEW_PRIMITIVES, Primitive
from darknetpy.jit.kinds import Kind, hints_of, is_tuple
from darknetpy.jit.native import ENTRY
from darknetpy.jit.target import LANES
from darknetpy.jit.tracing import Pointer, tracing_into

_OPTIONS = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "error_model": "numpy", "_nrt": False}


class _Register(types.Type):
    def __init__(self, name: str, llvm_type: ir.Type) -> None:
        super().__init__(name)
        self.llvm_type = llvm_type


@register_model(_Register)
class _RegisterModel(models.PrimitiveModel):
    def __init__(self, manager: Any, register: _Register) -> None:
        super().__init__(manager, register, register.llvm_type)


vector, mask = _Register("Vec", VECTOR), _Register("Mask", ir.VectorType(ir.IntType(1), LANES))
_TYPES = {
    Kind.NOTHING: types.none,
    Kind.BOOL: types.boolean,
    Kind.LONG: types.int64,
    Kind.FLOAT: types.float32,
    Kind.VECTOR: vector,
    Kind.MASK: mask,
    Kind.FLOATS: types.CPointer(types.float32),
    Kind.BFLOATS: types.CPointer(_Register("BFloat16", SHORT)),  # so that indexing gives nothing that acts as a number
    Kind.BYTES: types.CPointer(types.uint8),
    Kind.INTS: types.CPointer(types.int32),
    Kind.LONGS: types.CPointer(types.int64),
}
_SCALARS = {Kind.LONG: LONG, Kind.FLOAT: FLOAT}


@type_callable(operator.add)
def _type_pointer_sum(context: Any) -> Callable[..., Any]:
    return lambda p, n: p if isinstance(p, types.CPointer) and isinstance(n, types.Integer) else None


@lower_builtin(operator.add, types.CPointer, types.Integer)
def _pointer_sum(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    count = context.cast(builder, args[1], signature.args[1], types.int64)
    return advanced(builder, args[0], count, context.get_data_type(signature.args[0].dtype))


def _converted(context: Any, b: ir.IRBuilder, value: Any, actual: Any, wanted: Any) -> Any:
    if wanted is Kind.VALUES:
        return Pointer(value, context.get_data_type(actual.dtype))
    if wanted is vector and actual is not vector:
        return splat(b, context.cast(b, value, actual, types.float32))
    return value if wanted is None else context.cast(b, value, actual, wanted)


def _register(primitive: Primitive) -> None:
    wanted = [_TYPES.get(kind, kind) if kind else None for kind in primitive.arguments]

    def typer(*arguments: Any) -> Any:
        return _TYPES[primitive.result]

    # Numba would gather the arguments of a variadic typer into one tuple.
    parameters = [Parameter(f"argument{index}", Parameter.POSITIONAL_OR_KEYWORD) for index in range(len(wanted))]
    typer.__signature__ = Signature(parameters)  # type: ignore[attr-defined]

    def lower(context: Any, b: ir.IRBuilder, signature: Any, args: Any) -> Any:
        values = [_converted(context, b, *triple) for triple in zip(args, signature.args, wanted, strict=True)]
        with tracing_into(b):
            value = primitive.emit(b, *values)
        if isinstance(signature.return_type, types.CPointer):
            return retyped(value, context.get_value_type(signature.return_type))
        return context.get_dummy_value() if value is None else value

    type_callable(primitive.function)(lambda context: typer)
    lower_builtin(primitive.function, *[types.Any] * len(wanted))(lower)


def _operator(op: Any, result: Any, build: Callable[[ir.IRBuilder, Any, Any], Any]) -> None:
    def lower(context: Any, b: ir.IRBuilder, signature: Any, args: Any) -> Any:
        return build(b, *(_converted(context, b, *pair, vector) for pair in zip(args, signature.args, strict=True)))

    type_callable(op)(lambda context: lambda x, y: result if vector in (x, y) else None)
    for operands in ((vector, vector), (vector, types.Number), (types.Number, vector)):
        lower_builtin(op, *operands)(lower)


_ALLOW_FMA = ["contract"]
_operator(operator.add, vector, lambda b, x, y: b.fadd(x, y, flags=_ALLOW_FMA))
_operator(operator.sub, vector, lambda b, x, y: b.fsub(x, y, flags=_ALLOW_FMA))
_operator(operator.mul, vector, lambda b, x, y: b.fmul(x, y, flags=_ALLOW_FMA))
_operator(operator.truediv, vector, lambda b, x, y: b.fdiv(x, y))
_operator(operator.gt, mask, lambda b, x, y: b.fcmp_ordered(">", x, y))
_operator(operator.eq, mask, lambda b, x, y: b.fcmp_ordered("==", x, y))


def inlined(function: Callable[..., Any]) -> Any:
    return numba.njit(function, forceinline=True, **_OPTIONS)


def _numba_type(hint: Any, kinds: Iterator[Kind]) -> Any:
    if is_tuple(hint):
        return types.BaseTuple.from_types([_numba_type(field, kinds) for field in hints_of(hint)], hint)
    return _TYPES[next(kinds)]


@cache
def _numba_code(function: Callable[..., None], kinds: tuple[Kind, ...]) -> tuple[str, str]:
    """Return the name of the compiled function, and its IR."""
    while NEW_PRIMITIVES:
        _register(NEW_PRIMITIVES.pop())
    remaining = iter(kinds)
    signature = tuple(_numba_type(hint, remaining) for hint in hints_of(function))
    dispatcher = numba.njit(signature, forceinline=True, **_OPTIONS)(function)
    return dispatcher.overloads[signature].fndesc.mangled_name, dispatcher.inspect_llvm(signature)


def kernel_module(function: Callable[..., None], slots: list[Kind | int], takes_scratch: bool) -> binding.ModuleRef:
    """Compile the function to IR, and add an entry point that reads its arguments from 8-byte slots of these kinds.

    An integer in place of a kind is passed as a constant.
    """
    kinds = [Kind.LONG if isinstance(slot, int) else slot for slot in slots]
    name, code = _numba_code(function, (Kind.LONG, *[Kind.FLOATS] * takes_scratch, *kinds))
    module = binding.parse_assembly(code)
    module.link_in(binding.parse_assembly(str(_entry(slots, takes_scratch, name, module))))
    return module


def _entry(
    slots: list[Kind | int], takes_scratch: bool, callee_name: str, callee_module: binding.ModuleRef
) -> ir.Module:
    module = ir.Module()
    module.triple, module.data_layout = callee_module.triple, callee_module.data_layout
    entry = ir.Function(module, ir.FunctionType(ir.VoidType(), [POINTER, LONG, POINTER]), ENTRY)
    builder = ir.IRBuilder(entry.append_basic_block())
    arguments, job, scratch = entry.args
    values = [
        LONG(int(slot))
        if isinstance(slot, int)
        else builder.load(advanced(builder, arguments, LONG(index), LONG), typ=_SCALARS.get(slot, POINTER))
        for index, slot in enumerate(slots)
    ]
    # Numba's calling convention puts a result pointer and an exception pointer first. Each gets the room of an
    # integer, because the llvmlite of Numba 0.62 cannot allocate an opaque pointer.
    values = [builder.alloca(LONG), builder.alloca(LONG), job, *([scratch] if takes_scratch else []), *values]
    builder.call(ir.Function(module, ir.FunctionType(INT, [value.type for value in values]), callee_name), values)
    builder.ret_void()
    return module
