"""Compiling a kernel and all that it calls as one program.

numba optimises each function and makes machine code for it, and then does both again within every caller.
Here a callee is only translated to LLVM's language. The kernel that Python calls is optimised once, whole.
"""

import gc
from collections.abc import Callable
from typing import Any

from llvmlite import binding as llvm
from numba.core import codegen, compiler, ir, types
from numba.core.compiler_machinery import FunctionPass, register_pass
from numba.core.ir_utils import get_definition, guard
from numba.core.registry import CPUDispatcher
from numba.core.typed_passes import NativeLowering, NopythonRewrites, NopythonTypeInference
from numba.core.untyped_passes import InlineClosureLikes

from duomic.kernels.lowering import SCALAR_BUILTINS, Lowering


class Callee(CPUDispatcher):
    """A function that only kernels can call."""

    def __init__(self, function: Callable[..., Any], **options: Any) -> None:
        options |= {"nopython": True, "no_cpython_wrapper": True}
        super().__init__(function, targetoptions=options, pipeline_class=_Pipeline)

    def get_call_template(self, arguments: Any, keywords: Any) -> Any:
        """One version serves every constant, and every shape of a record's array."""
        return super().get_call_template([_general(kind) for kind in arguments], keywords)

    def add_overload(self, result: Any) -> None:
        key = result.fndesc  # stands in for the entry point, which a callee lacks
        self.targetctx.insert_user_function(key, result.fndesc, [result.library])
        self.overloads[result.signature.args] = result._replace(entry_point=key)
        gc.collect(0)


class Kernel(CPUDispatcher):
    """A function that Python can call. Another kernel that calls it gets a `Callee`."""

    def __init__(self, function: Callable[..., Any], **options: Any) -> None:
        self._callee = Callee(function, **options)
        super().__init__(function, targetoptions=options | {"nopython": True}, pipeline_class=_Pipeline)

    @property
    def _numba_type_(self) -> Any:
        return self._callee._numba_type_

    def compile(self, signature: Any) -> Any:
        """Garbage is collected only after each callee: automatic collections would take 2 s."""
        enabled = gc.isenabled()
        gc.disable()
        try:
            return super().compile(signature)
        finally:
            if enabled:
                gc.enable()


def _general(kind: Any) -> Any:
    if isinstance(kind, types.NestedArray):
        return types.Array(kind.dtype, kind.ndim, "C")
    return types.unliteral(kind)


class _Pipeline(compiler.Compiler):
    """numba's own, without closures, comprehensions or the fusing of array expressions."""

    def define_pipelines(self) -> list[Any]:
        state = self.state
        state.flags.no_compile = state.flags.no_cpython_wrapper
        library = _CalleeLibrary if state.flags.no_compile else _KernelLibrary
        state.library = library(state.targetctx.codegen(), state.func_id.func_qualname)
        state.library.enable_object_caching()
        changes = {
            InlineClosureLikes: [],
            NopythonTypeInference: [_UseScalarBuiltins, NopythonTypeInference],
            NopythonRewrites: [],
            NativeLowering: [_Lower],
        }
        (pipeline,) = super().define_pipelines()
        pipeline.passes = [(new, name) for old, name in pipeline.passes for new in changes.get(old, [old])]
        pipeline.finalize()
        return [pipeline]


@register_pass(mutates_CFG=False, analysis_only=False)
class _UseScalarBuiltins(FunctionPass):
    _name = "duomic_scalar_builtins"

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        for block in state.func_ir.blocks.values():
            for call in block.find_exprs("call"):
                function = guard(get_definition, state.func_ir, call.func)
                if isinstance(function, ir.Global) and len(call.args) == 2:
                    function.value = SCALAR_BUILTINS.get(function.value, function.value)
        return True


@register_pass(mutates_CFG=True, analysis_only=False)
class _Lower(NativeLowering):
    _name = "duomic_lowering"
    lowering_class = Lowering


class _Library(codegen.JITCodeLibrary):
    def _optimize_functions(self, module: Any) -> None:
        """Only shrink the code, and remove the reference counts that would keep loops from vectorising."""
        module.data_layout = self._codegen._data_layout
        passes = llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_instruction_combine_pass()
        passes.add_simplify_cfg_pass()
        passes.add_refprune_pass()
        passes.run(module, self._codegen._pass_builder())


class _CalleeLibrary(_Library):
    """Holds its own function alone: the kernel links what that calls."""

    def finalize(self) -> None:
        self._finalized = True

    def _get_module_for_linking(self) -> Any:
        return self._final_module


class _KernelLibrary(_Library):
    def finalize(self) -> None:
        self._own = {each.name for each in self._final_module.functions if not each.is_declaration}
        for library in self._linking_libraries:  # which grows
            if isinstance(library, _CalleeLibrary):
                self._linking_libraries += [
                    each for each in library._linking_libraries if each not in self._linking_libraries
                ]
        # numba's own helpers come last, as only the functions that are already called get linked from them.
        self._linking_libraries.sort(key=lambda library: not isinstance(library, _CalleeLibrary))
        super().finalize()

    def _optimize_final_module(self) -> None:
        for function in self._final_module.functions:
            external = function.linkage == llvm.Linkage.external
            if external and not (function.is_declaration or function.name in self._own):
                function.linkage = llvm.Linkage.linkonce_odr  # dropped once it has been inlined
        passes, builder = self._codegen._module_pass_manager()
        passes.run(self._final_module, builder)
        # As shared symbols, two versions of a callee that were cached by different processes could collide.
        for function in self._final_module.functions:
            if function.linkage == llvm.Linkage.linkonce_odr:
                function.linkage = llvm.Linkage.internal

    def _get_module_for_linking(self) -> Any:
        """Only the names of its symbols, which loading needs. Nothing links to a kernel."""
        symbols = *self._final_module.functions, *self._final_module.global_variables
        shared = (llvm.Linkage.external, llvm.Linkage.common)
        names = [each.name for each in symbols if each.linkage in shared and not each.is_declaration]
        return llvm.parse_assembly("".join(f'@"{name}" = global i8 0\n' for name in names))
