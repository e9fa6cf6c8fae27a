"""A processor, and turning LLVM IR into code for it."""

from __future__ import annotations

import ctypes
import functools
from typing import NamedTuple

import llvmlite.binding as llvm

from ...core.signals import uninterrupted
from ...fork import no_fork


class Machine(NamedTuple):
    """A processor as LLVM names it, and the vectors to use on it."""

    triple: str
    cpu: str
    features: str
    vector_bytes: int
    registers: int

    @property
    def is_x86(self) -> bool:
        """Whether it is from Intel or AMD."""
        return self.triple.startswith("x86_64")

    def has(self, feature: str) -> bool:
        """Whether it has an instruction set extension."""
        return f"+{feature}" in self.features.split(",")


def machine_for(triple: str, cpu: str, features: str) -> Machine:
    """A processor with its widest vectors."""
    machine = Machine(triple, cpu, features, 16, 16 if triple.startswith("x86_64") else 32)
    if machine.has("avx512f"):
        return machine._replace(vector_bytes=64, registers=32)
    return machine._replace(vector_bytes=32) if machine.has("avx") else machine


@functools.cache
def host() -> Machine:
    """The processor that this process runs on."""
    features = llvm.get_host_cpu_features().flatten()
    return machine_for(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)


def code_generator(machine: Machine) -> llvm.TargetMachine:
    """LLVM's back end for a processor."""
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    target = llvm.Target.from_triple(machine.triple)
    return target.create_target_machine(machine.cpu, machine.features, opt=2, jit=True)


def parsed(source: str, generator: llvm.TargetMachine) -> llvm.ModuleRef:
    """A module, ready for code generation. The one pass puts variables in registers."""
    module = llvm.parse_assembly(source)
    module.triple, module.data_layout = generator.triple, str(generator.target_data)
    module.verify()
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.run(module, llvm.create_pass_builder(generator, llvm.create_pipeline_tuning_options()))
    return module


class _Jit:
    """Holds machine code for good, as worker threads may be inside it when Python exits."""

    def __init__(self) -> None:
        self.generator = code_generator(host())
        self.engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), self.generator)
        self.addresses: dict[str, int] = {}
        keep_forever(self)

    def address(self, source: str) -> int:
        if source not in self.addresses:
            name = f"kernel{len(self.addresses)}_{hash(source) & 0xFFFFFFFF:x}"
            module = parsed(source.replace("@main(", f"@{name}("), self.generator)
            self.engine.add_module(module)
            self.addresses[source] = self.engine.get_function_address(name)
            self.engine.remove_module(module)
        return self.addresses[source]


def keep_forever(thing: object) -> None:
    """Keep an object alive even through the interpreter's shutdown."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(thing))


_jit = functools.cache(_Jit)


def compiled(source: str) -> int:
    """The address of the function `@main` in `source`."""
    with no_fork:
        # Ctrl-C would be dropped in llvmlite's finalizers, or leave a module half added.
        return uninterrupted(lambda: _jit().address(source))
