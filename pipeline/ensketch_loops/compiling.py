"""From a Python function to machine code, in the process that calls it. Nothing is stored."""

import ctypes
import mmap
import os
import sys
from collections.abc import Callable, Hashable, Iterator
from functools import cache, wraps
from itertools import count
from pathlib import Path
from threading import Lock
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ensketch_loops.values import DType, Row, Table, Value, listing

if TYPE_CHECKING:
    from llvmlite.binding import ExecutionEngine, TargetMachine

Array = NDArray[Any]
Call = Callable[..., None]
_Kind = tuple[DType, int] | None  # an array's type and dimensions, or None for an integer

WIDEST_BYTES = 64
_one_at_a_time, _versions = Lock(), count()
if sys.platform != "win32":  # a child would wait for ever for a thread that it does not have
    _free = _one_at_a_time.release
    os.register_at_fork(before=_one_at_a_time.acquire, after_in_parent=_free, after_in_child=_free)


def compiled(function: Call) -> Call:
    """The function in machine code, which releases the GIL.

    It is called with integers, and arrays of one or two dimensions whose rows are contiguous, and
    sees them as `Value`, `Row` and `Table`. Keywords reach it as they are. It is compiled once for
    each set of keywords and of the arrays' types.
    """
    versions: dict[Hashable, Call] = {}

    @wraps(function)
    def call(*arguments: Array | int, **constants: Hashable) -> None:
        kinds = [(a.dtype, a.ndim) if isinstance(a, np.ndarray) else None for a in arguments]
        words = [word for argument in arguments for word in _words(argument)]
        if (key := (*kinds, *constants.items())) not in versions:
            with _one_at_a_time:
                if key not in versions:
                    name = f"loop_{next(_versions)}"
                    address = _machine_code(name, _text(name, function, kinds, constants))
                    versions[key] = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * len(words))(address)
        versions[key](*words)

    return call


@cache
def lanes_of(dtype: DType) -> int:
    """How many such numbers make a vector that suits this processor."""
    return WIDEST_BYTES // dtype.itemsize // (1 if "+avx512f" in _features() else 2)


@cache
def _features() -> str:
    import llvmlite.binding as llvm

    return str(llvm.get_host_cpu_features().flatten())


def aligned_zeros(size: int, dtype: DType) -> Array:
    """An array that no vector's load or store straddles two cache lines in."""
    memory = np.zeros(size + WIDEST_BYTES // dtype.itemsize, dtype)
    return memory[-memory.ctypes.data % WIDEST_BYTES // dtype.itemsize :][:size]


def has_plain_rows(array: Array) -> bool:
    """Whether a compiled function can take it: in each row, adjacent numbers of native form."""
    adjacent = array.strides[-1] == array.itemsize or array.shape[-1] < 2 or not array.size
    return adjacent and array.dtype.isnative and array.strides[0] % array.itemsize == 0


def plain_floats(array: Array) -> Array:
    """The array itself if a compiled function can take it as floats, or else a copy in float64."""
    plain = array.dtype in (np.float32, np.float64) and has_plain_rows(array)
    return array if plain else np.array(array, np.float64, order="C")


def _words(argument: Array | int) -> tuple[int, ...]:
    if not isinstance(argument, np.ndarray):
        return (argument,)
    if not has_plain_rows(argument):
        raise ValueError("A compiled loop needs rows of adjacent numbers in native byte order.")
    size, step = argument.shape[-1], argument.strides[0] // argument.itemsize
    return (argument.ctypes.data, size, len(argument), step)[: 2 * argument.ndim]


def _text(name: str, function: Call, kinds: list[_Kind], constants: dict[str, Hashable]) -> str:
    numbers, parameters = count(), []

    def parameter(kind: str = "i64") -> str:
        parameters.append(f"{kind} {(own := f'%p{next(numbers)}')}")
        return own

    def stand_ins() -> Iterator[Value | Row | Table]:
        for kind in kinds:
            if kind is None:
                yield Value(parameter())
                continue
            row = Row(parameter("ptr"), kind[0], Value(parameter()))
            yield row if kind[1] == 1 else Table(row, Value(parameter()), Value(parameter()))

    listing.lines, listing.declarations = [], set()
    function(*stand_ins(), **constants)
    head = f"define void @{name}({', '.join(parameters)}) nounwind {{"
    return "\n".join([*listing.declarations, head, *listing.lines, "ret void", "}"])


@cache
def _compiler() -> "tuple[TargetMachine, ExecutionEngine]":
    import llvmlite.binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    machine = target.create_target_machine(llvm.get_host_cpu_name(), _features(), jit=True)
    return machine, llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)


def _machine_code(name: str, text: str) -> int:
    """The address of the function that the text defines. It stays as long as the process."""
    import llvmlite.binding as llvm

    machine, engine = _compiler()
    with llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        module.verify()
        passes = llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()  # variables go to registers
        passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
        engine.add_object_file(llvm.ObjectFileRef.from_data(machine.emit_object(module)))
    engine.finalize_object()
    _unload_compiler()
    return int(engine.get_function_address(name))


def _unload_compiler() -> None:
    """Its code, some 45 MB, would count against the budget. Linux maps it again when it is run."""
    if sys.platform == "linux":
        for line in Path("/proc/self/maps").read_bytes().splitlines():
            if b" r-xp " in line and line.endswith(b"/libllvmlite.so"):
                start, stop = (ctypes.c_size_t(int(at, 16)) for at in line.split()[0].split(b"-"))
                ctypes.CDLL(None).madvise(
                    start, ctypes.c_size_t(stop.value - start.value), mmap.MADV_DONTNEED
                )
