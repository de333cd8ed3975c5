"""From a Python function to machine code, in the process that calls it. Nothing is stored."""

import ctypes
from collections.abc import Callable, Hashable, Iterator
from functools import cache, wraps
from itertools import count
from threading import Lock
from typing import TYPE_CHECKING

import numpy as np

from ensketch.array_types import Array, DType
from ensketch.loops.values import Row, Table, Value, listing

if TYPE_CHECKING:
    from llvmlite.binding import TargetMachine

Call = Callable[..., None]
_Kind = tuple[DType, int] | None  # an array's type and dimensions, or None for an integer

WIDEST_BYTES = 64
_one_at_a_time = Lock()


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
                    versions[key] = _machine_code(_text(function, kinds, constants), len(words))
        versions[key](*words)

    return call


@cache
def lanes_of(dtype: DType) -> int:
    """How many such numbers make a vector that suits this processor."""
    import llvmlite.binding as llvm

    narrow = not llvm.get_host_cpu_features().get("avx512f")
    return WIDEST_BYTES // dtype.itemsize // (1 + narrow)


def aligned_zeros(size: int, dtype: DType) -> Array:
    """An array that no vector's load or store straddles two cache lines in."""
    memory = np.zeros(size + WIDEST_BYTES // dtype.itemsize, dtype)
    return memory[-memory.ctypes.data % WIDEST_BYTES // dtype.itemsize :][:size]


def has_plain_rows(array: Array) -> bool:
    """Whether a compiled function can take it: in each row, adjacent numbers of native form."""
    adjacent = array.strides[-1] == array.itemsize or array.shape[-1] < 2 or not array.size
    return adjacent and array.dtype.isnative and array.flags.aligned


def _words(argument: Array | int) -> tuple[int, ...]:
    if not isinstance(argument, np.ndarray):
        return (argument,)
    if not has_plain_rows(argument):
        raise ValueError("A compiled loop needs rows of adjacent numbers in native byte order.")
    size, step = argument.shape[-1], argument.strides[0] // argument.itemsize
    return (argument.ctypes.data, size, len(argument), step)[: 2 * argument.ndim]


def _text(function: Call, kinds: list[_Kind], constants: dict[str, Hashable]) -> str:
    numbers, parameters = count(), []

    def parameter(kind: str = "i64") -> str:
        parameters.append(f"{kind} {(name := f'%p{next(numbers)}')}")
        return name

    def stand_ins() -> Iterator[Value | Row | Table]:
        for kind in kinds:
            if kind is None:
                yield Value(parameter())
                continue
            row = Row(parameter("ptr"), kind[0], Value(parameter()))
            yield row if kind[1] == 1 else Table(row, Value(parameter()), Value(parameter()))

    listing.lines, listing.declarations = [], set()
    function(*stand_ins(), **constants)
    head = f"define void @run({', '.join(parameters)}) nounwind {{"
    return "\n".join([*listing.declarations, head, *listing.lines, "ret void", "}"])


def _host() -> "TargetMachine":
    import llvmlite.binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    features = llvm.get_host_cpu_features().flatten()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    return target.create_target_machine(llvm.get_host_cpu_name(), features, jit=True)


def _machine_code(text: str, n_words: int) -> Call:
    import llvmlite.binding as llvm

    module, machine = llvm.parse_assembly(text), _host()
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()  # variables go to registers
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    engine = llvm.create_mcjit_compiler(module, machine)
    engine.finalize_object()
    address = engine.get_function_address("run")
    engine.detach()  # the code stays for as long as the process
    return ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * n_words)(address)
