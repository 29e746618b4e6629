"""Runs LLVM: from functions to an object, assembly or PTX."""

import re
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

from llvmlite import binding

from anytile import forks, ir
from anytile.llvm.emitter import emit_module
from anytile.llvm.legalise import legalise
from anytile.llvm.lines import LineInfo
from anytile.llvm.machines import Machine
from anytile.llvm.symbols import SHARED_ARRAY, symbol_name
from anytile.llvm.toolkit import toolkit_file

Functions = Sequence[ir.Function]

_lock = threading.RLock()


@contextmanager
def locked() -> Iterator[None]:
    """Every call of LLVM is made inside this."""
    with forks.delayed(), _lock:
        yield


@cache
def initialise() -> None:
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    binding.initialize_native_asmparser()


@cache
def _target(machine: Machine) -> Any:
    initialise()
    features = [*(f"+{x}" for x in machine.features), *(f"-{x}" for x in machine.absent)]
    # RuntimeDyld may put code and its constants more than 2 GB apart.
    reloc, model = ("static", "large") if machine.is_windows else ("pic", "small")
    # On x86, level 2 only adds a second scheduler, which an out-of-order core has no use for.
    level = 1 if machine.is_x86 else 2
    return binding.Target.from_triple(machine.triple).create_target_machine(
        machine.cpu, ",".join(features), opt=level, reloc=reloc, codemodel=model
    )


@cache
def _part_of_libdevice(declarations: str) -> bytes:
    """The bitcode of what these need. Reading the whole library takes as long as a small kernel."""
    with binding.create_context() as context, binding.parse_assembly(declarations, context) as part:
        library = binding.parse_bitcode(toolkit_file("libdevice").read_bytes(), context)
        library.triple, library.data_layout = part.triple, part.data_layout
        for function in library.functions:
            if not function.is_declaration and function.linkage == binding.Linkage.external:
                function.linkage = "linkonce_odr"  # so that only what is used gets linked
        part.link_in(library)
        return bytes(part.as_bitcode())


def _link_libdevice(module: Any, context: Any, declarations: str) -> None:
    own = {function.name for function in module.functions if not function.is_declaration}
    module.link_in(binding.parse_bitcode(_part_of_libdevice(declarations), context))
    for function in module.functions:
        if not function.is_declaration and function.name not in own:
            function.linkage = "internal"


def _optimise(module: Any, machine: Machine) -> None:
    """A CPU skips the standard pipeline, which doubles a build's time. A GPU needs its inliner."""
    with binding.create_pipeline_tuning_options(speed_level=1) as options:
        options.loop_vectorization = options.slp_vectorization = False
        options.loop_unrolling = options.loop_interleaving = False
        with binding.create_pass_builder(_target(machine), options) as builder:
            if machine.is_gpu:
                passes = builder.getModulePassManager()
            else:
                passes = binding.create_new_module_pass_manager()
                passes.add_aggressive_dce_pass()
                passes.add_simplify_cfg_pass()
            passes.run(module, builder)
            # llvmlite's `close` finds the wrong base class's method, and frees nothing.
            binding.NewPassManager._dispose(passes)
            passes.detach()


@contextmanager
def _optimised(machine: Machine, text: str, *extras: str) -> Iterator[Any]:
    """The LLVM module for `text`, with the lock held."""
    with locked(), binding.create_context() as context:
        target = _target(machine)
        header = f'target triple = "{machine.triple}"\ntarget datalayout = "{target.target_data}"\n'
        with binding.parse_assembly(header + text, context) as module:
            for extra in filter(None, extras):
                module.link_in(binding.parse_assembly(header + extra, context))
            module.verify()
            if declarations := sorted(re.findall(r"\n(declare \w+ @__nv_.*)", text)):
                _link_libdevice(module, context, "\n".join([header, *declarations]))
            _optimise(module, machine)
            yield module


def build_text(machine: Machine, functions: Functions, info: LineInfo | None = None) -> str:
    """The LLVM module, before it is optimised."""
    return emit_module(machine, [legalise(machine, function) for function in functions], info)


def build_object(machine: Machine, text: str, extra: str = "") -> bytes:
    """`extra` is the text of another LLVM module, which is linked in."""
    with _optimised(machine, text, extra) as module:
        return _target(machine).emit_object(module)


def build_linked_object(machine: Machine, texts: Sequence[str], exported: Sequence[str]) -> bytes:
    """One object of several modules, in which only the functions that are `exported` are global."""
    with _optimised(machine, *texts) as module:
        for function in module.functions:
            if not function.is_declaration and function.name not in exported:
                function.linkage = "internal"
        return _target(machine).emit_object(module)


def build_assembly(machine: Machine, text: str) -> str:
    """Its comments mark the spills."""
    with _optimised(machine, text) as module:
        _target(machine).set_asm_verbosity(True)
        return _target(machine).emit_assembly(module)


def build_ptx(machine: Machine, function: ir.Function, threads: int) -> str:
    """A kernel named `symbol_name(function.name)`, for blocks of at most `threads` threads."""
    kernel = f'!0 = !{{ptr @{symbol_name(function.name)}, !"maxntidx", i32 {threads}}}'
    text = build_text(machine, [function], LineInfo(is_ptx=True))
    text = f"{text}!nvvm.annotations = !{{!0}}\n{kernel}\n"
    with _optimised(machine, text) as module:
        ptx = _target(machine).emit_assembly(module)
    shared = f".extern .shared .align 1024 .b8 {SHARED_ARRAY}[];"
    return ptx.replace(".address_size 64\n", f".address_size 64\n\n{shared}\n", 1)
