"""Short LLVM code for what kernels mostly do: index arrays, count loops, and compare or multiply numbers.

numba copies each array's descriptor and each loop's counter to the stack at every use, and leaves LLVM to
remove the copies. They would be most of a kernel's code, and take most of the time to compile.
"""

import operator
from typing import Any

from numba.core import cgutils, ir, ir_utils, lowering, types
from numba.core.cgutils import intp_t
from numba.extending import intrinsic


def _choosing(comparison: Any) -> Any:
    """`min` or `max` of two numbers, for which numba would compile a function for each pair of types."""

    @intrinsic
    def choose(typer: Any, first: Any, second: Any) -> Any:
        kind = typer.unify_types(types.unliteral(first), types.unliteral(second))

        def emit(context: Any, builder: Any, signature: Any, pair: Any) -> Any:
            compare = context.get_function(comparison, types.boolean(kind, kind))
            return builder.select(compare(builder, pair[::-1]), *pair[::-1])

        return kind(kind, kind), emit

    return choose


SCALAR_BUILTINS = {min: _choosing(operator.lt), max: _choosing(operator.gt)}


class Lowering(lowering.Lower):
    """Whatever a method does not recognise is left to numba."""

    def lower_inst(self, inst: Any) -> None:
        if isinstance(inst, ir.SetItem | ir.StaticSetItem):
            index = inst.index if isinstance(inst, ir.SetItem) else inst.index_var
            if self._is_basic(inst.target, index):
                address, shape = self._locate(inst.target, index)
                if not shape:
                    value = self._cast_var(inst.value, self.typeof(inst.target.name).dtype)
                    self.builder.store(value, address)
                    return
        super().lower_inst(inst)

    def lower_assign(self, result: Any, inst: Any) -> Any:
        named_integers = isinstance(result, types.NamedUniTuple) and result.dtype == types.intp
        if named_integers and isinstance(inst.value, ir.Global):
            return self.context.get_value_type(result)(list(inst.value.value))
        return super().lower_assign(result, inst)

    def lower_expr(self, result: Any, expr: Any) -> Any:
        if expr.op in ("getitem", "static_getitem"):
            index = expr.index if expr.op == "getitem" else expr.index_var
            if self._is_basic(expr.value, index):
                kind = self.fndesc.calltypes[expr].return_type
                address, shape = self._locate(expr.value, index)
                value = self._view(expr.value, address, shape, kind) if shape else self.builder.load(address)
                return self.context.cast(self.builder, value, kind, result)
        elif expr.op == "getattr" and isinstance(record := self.typeof(expr.value.name), types.Record):
            if isinstance(result, types.NestedArray):
                return self._field(self.loadvar(expr.value.name), record.offset(expr.attr), result)
        elif expr.op == "getiter" and result == types.range_iter64_type and self._counts_by_one(expr.value):
            return self._start_loop(self.loadvar(expr.value.name))
        elif expr.op == "iternext" and self.typeof(expr.value.name) == types.range_iter64_type:
            return self._advance_loop(self.loadvar(expr.value.name))
        elif expr.op == "binop" and expr.fn is operator.mul and result == types.complex64:
            return self._product(self._cast_var(expr.lhs, result), self._cast_var(expr.rhs, result))
        return super().lower_expr(result, expr)

    def incref(self, kind: Any, value: Any) -> None:
        if not isinstance(kind, types.NestedArray):  # which owns no memory
            super().incref(*self._counted(kind, value))

    def decref(self, kind: Any, value: Any) -> None:
        if not isinstance(kind, types.NestedArray):
            super().decref(*self._counted(kind, value))

    def _counted(self, kind: Any, value: Any) -> tuple[Any, Any]:
        """The part of a value that has a reference count."""
        if isinstance(kind, types.Array):
            return types.MemInfoPointer(kind.dtype), self.builder.extract_value(value, 0)
        return kind, value

    def _cast_var(self, variable: Any, kind: Any) -> Any:
        if isinstance(self.typeof(variable.name), types.NestedArray) and isinstance(kind, types.Array):
            return self.loadvar(variable.name)
        return super()._cast_var(variable, kind)

    def _product(self, z: Any, w: Any) -> Any:
        """Of complex numbers, without numba's recovery of infinite parts."""
        builder = self.builder
        (a, b), (c, d) = cgutils.unpack_tuple(builder, z), cgutils.unpack_tuple(builder, w)
        real = builder.fsub(builder.fmul(a, c), builder.fmul(b, d))
        return cgutils.pack_struct(builder, [real, builder.fadd(builder.fmul(a, d), builder.fmul(b, c))])

    def _counts_by_one(self, variable: Any) -> bool:
        call = ir_utils.guard(ir_utils.get_definition, self.func_ir, variable)
        is_call = isinstance(call, ir.Expr) and call.op == "call" and not call.vararg
        return is_call and len(call.args) < 3 and self.typeof(call.func.name).typing_key is range

    def _start_loop(self, bounds: Any) -> Any:
        builder = self.builder
        start, stop, step = cgutils.unpack_tuple(builder, bounds)
        position = cgutils.alloca_once_value(builder, start)
        remaining = cgutils.alloca_once_value(builder, builder.sub(stop, start))
        return cgutils.pack_struct(builder, [position, stop, step, remaining])

    def _advance_loop(self, iterator: Any) -> Any:
        """The next value, and whether there is one."""
        builder = self.builder
        position, _, step, remaining = cgutils.unpack_tuple(builder, iterator)
        value, count = builder.load(position), builder.load(remaining)
        builder.store(builder.add(value, step), position)
        builder.store(builder.sub(count, intp_t(1), flags=["nsw"]), remaining)
        return cgutils.pack_struct(builder, [value, builder.icmp_signed(">", count, intp_t(0))])

    def _field(self, record: Any, offset: int, array: Any) -> Any:
        model, number = self.context.data_model_manager[array], self.context.get_data_type(array.dtype)
        sizes = array.nitems, array.size
        descriptor = model.get_value_type()([None, None, *sizes, None, array.shape, array.strides])
        data = cgutils.get_record_member(self.builder, record, offset, number)
        return model.set(self.builder, descriptor, data, "data")

    def _is_basic(self, array_variable: Any, index_variable: Any) -> bool:
        """Whether a C-ordered array is indexed by integers, the last of which may be `start:stop`."""
        array = self.typeof(array_variable.name)
        if not (index_variable and isinstance(array, types.Array) and isinstance(array.dtype, types.Number)):
            return False
        index = self.typeof(index_variable.name)
        kinds = list(index) if isinstance(index, types.BaseTuple) else [index]
        if not (array.layout == "C" and array.aligned and 0 < len(kinds) <= array.ndim):
            return False
        sliced = isinstance(kinds[-1], types.SliceType) and not kinds[-1].has_step
        return all(isinstance(kind, types.Integer) for kind in kinds[: len(kinds) - sliced])

    def _locate(self, array_variable: Any, index_variable: Any) -> tuple[Any, list[Any]]:
        """The address of the first number that an index selects, and the shape of the selection."""
        builder, array = self.builder, self.typeof(array_variable.name)
        index = self.typeof(index_variable.name)
        model, descriptor = self.context.data_model_manager[array], self.loadvar(array_variable.name)
        if isinstance(array, types.NestedArray):
            lengths = [intp_t(length) for length in array.shape]
        else:
            lengths = cgutils.unpack_tuple(builder, model.get(builder, descriptor, "shape"))
        indices = [(index, self.loadvar(index_variable.name))]
        if isinstance(index, types.BaseTuple):
            indices = list(zip(index, cgutils.unpack_tuple(builder, indices[0][1]), strict=True))

        offset, shape = None, lengths[len(indices) :]
        for (kind, value), length in zip(indices, lengths, strict=False):
            if isinstance(kind, types.SliceType):
                position = self._clamped(builder.extract_value(value, 0), intp_t(0), length)
                stop = self._clamped(builder.extract_value(value, 1), position, length)
                shape = [builder.sub(stop, position), *shape]
            elif isinstance(kind, types.Literal) and kind.literal_value >= 0:
                position = intp_t(kind.literal_value)
            else:
                position = self.context.cast(builder, value, kind, types.intp)
                position = self._wrapped(position, length) if kind.signed else position
            offset = builder.add(builder.mul(offset, length), position) if offset else position
        for length in lengths[len(indices) :]:
            offset = builder.mul(offset, length)
        return builder.gep(model.get(builder, descriptor, "data"), [offset]), shape

    def _wrapped(self, position: Any, length: Any) -> Any:
        negative = self.builder.icmp_signed("<", position, intp_t(0))
        return self.builder.select(negative, self.builder.add(position, length), position)

    def _clamped(self, bound: Any, least: Any, length: Any) -> Any:
        builder, bound = self.builder, self._wrapped(bound, length)
        bound = builder.select(builder.icmp_signed("<", bound, least), least, bound)
        return builder.select(builder.icmp_signed(">", bound, length), length, bound)

    def _view(self, array_variable: Any, address: Any, shape: list[Any], view: Any) -> Any:
        builder, model = self.builder, self.context.data_model_manager[view]
        parent, size = self.loadvar(array_variable.name), intp_t(1)
        strides: list[Any] = []
        itemsize = intp_t(self.context.get_abi_sizeof(self.context.get_data_type(view.dtype)))
        for length in reversed(shape):
            strides.insert(0, builder.mul(size, itemsize))
            size = builder.mul(size, length)
        owners = builder.extract_value(parent, 0), builder.extract_value(parent, 1)
        axes = cgutils.pack_array(builder, shape), cgutils.pack_array(builder, strides)
        members = *owners, size, itemsize, address, *axes
        descriptor = cgutils.make_anonymous_struct(builder, members, model.get_value_type())
        if not isinstance(self.typeof(array_variable.name), types.NestedArray):
            self.incref(view, descriptor)
        return descriptor
