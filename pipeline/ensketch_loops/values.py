"""What a compiled function is written in: values, arrays and loops that record what is done.

The function runs once, on these stand-ins. Python's own loops and branches therefore shape the
code, and only `loop`, `vectors` and `when` remain in it. Arithmetic is neither reordered nor,
unasked, fused.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import count

import numpy as np

DType = np.dtype[np.generic]
INDEX, DOUBLE, _TRUTH = np.dtype(np.int64), np.dtype(np.float64), np.dtype(bool)
_numbers = count()


@dataclass
class Listing:
    """A function's text in LLVM's language."""

    lines: list[str] = field(default_factory=list)
    declarations: set[str] = field(default_factory=set)


listing = Listing()
"""Of the function that is being compiled; there is one at a time."""


def _name(instruction: str) -> str:
    listing.lines.append(f"{(name := f'%v{next(_numbers)}')} = {instruction}")
    return name


def _type(dtype: DType, lanes: int) -> str:
    others = {"f4": "float", "f8": "double", "b1": "i1"}
    one = f"i{8 * dtype.itemsize}" if dtype.kind in "iu" else others[dtype.str[1:]]
    return f"<{lanes} x {one}>" if lanes else one


def _mangled(dtype: DType, lanes: int) -> str:
    """A vector's type as part of an intrinsic's name."""
    return f"v{lanes}{'f' if dtype.kind == 'f' else 'i'}{8 * dtype.itemsize}"


def _call(returned: str, intrinsic: str, *arguments: object) -> str:
    types = ", ".join(str(each).rpartition(" ")[0] for each in arguments)
    listing.declarations.add(f"declare {returned} @llvm.{intrinsic}({types})")
    return f"call {returned} @llvm.{intrinsic}({', '.join(map(str, arguments))})"


@dataclass(frozen=True)
class Value:
    """A number, or a vector of `lanes` numbers. A number serves for every lane, as in NumPy."""

    name: str
    dtype: DType = INDEX
    lanes: int = 0

    @classmethod
    def of(cls, number: "Number", dtype: DType = INDEX, lanes: int = 0) -> "Value":
        if not isinstance(number, Value):
            exact = np.array(number, dtype).astype(float).view(np.uint64)
            number = cls(f"0x{exact:016X}" if dtype.kind == "f" else str(int(number)), dtype)
        if number.dtype != dtype:
            raise TypeError(f"A value of {number.dtype} stands where one of {dtype} belongs.")
        if number.lanes == lanes:
            return number
        one = _name(f"insertelement {_type(dtype, 1)} poison, {number}, i32 0")
        return cls(one, dtype, 1).shuffled([0] * lanes)

    @property
    def type(self) -> str:
        return _type(self.dtype, self.lanes)

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def __bool__(self) -> bool:
        raise TypeError("A value is not known while compiling; use `when` or `where`.")

    def _with(self, other: "Number", for_floats: str, for_integers: str) -> "Value":
        lanes = max(self.lanes, other.lanes if isinstance(other, Value) else 0)
        a, b = (Value.of(each, self.dtype, lanes) for each in (self, other))
        operation = for_floats if self.dtype.kind == "f" else for_integers
        dtype = _TRUTH if "cmp" in operation else self.dtype
        return Value(_name(f"{operation} {a}, {b.name}"), dtype, lanes)

    def __add__(self, other: "Number") -> "Value":
        return self._with(other, "fadd", "add")

    def __sub__(self, other: "Number") -> "Value":
        return self._with(other, "fsub", "sub")

    def __rsub__(self, other: float) -> "Value":
        return Value.of(other, self.dtype) - self

    def __mul__(self, other: "Number") -> "Value":
        return self._with(other, "fmul", "mul")

    def __floordiv__(self, other: "Number") -> "Value":
        """Of integers that are not negative."""
        return self._with(other, "", "udiv")

    def __and__(self, other: "Number") -> "Value":
        return self._with(other, "", "and")

    def __or__(self, other: "Number") -> "Value":
        return self._with(other, "", "or")

    def __lt__(self, other: "Number") -> "Value":
        return self._with(other, "fcmp olt", "icmp slt")

    def equals(self, other: "Number") -> "Value":
        return self._with(other, "fcmp oeq", "icmp eq")

    def differs(self, other: "Number") -> "Value":
        """True for NaN too."""
        return self._with(other, "fcmp une", "icmp ne")

    def __neg__(self) -> "Value":
        """Of floats."""
        return replace(self, name=_name(f"fneg {self}"))

    __radd__, __rmul__ = __add__, __mul__

    def widened(self, dtype: DType) -> "Value":
        """A float, a truth or an unsigned integer as a type that holds it exactly."""
        if dtype == self.dtype:
            return self
        how = "zext" if dtype.kind != "f" else "fpext" if self.dtype.kind == "f" else "uitofp"
        return Value(_name(f"{how} {self} to {_type(dtype, self.lanes)}"), dtype, self.lanes)

    def shuffled(self, picks: Sequence[int], other: "Value | None" = None) -> "Value":
        """These lanes of this vector and the `other`, laid end to end."""
        mask = f"<{len(picks)} x i32> <{', '.join(f'i32 {pick}' for pick in picks)}>"
        second = self if other is None else other
        return Value(_name(f"shufflevector {self}, {second}, {mask}"), self.dtype, len(picks))

    def plus_product(self, a: "Number", b: "Number") -> "Value":
        """This vector + a·b, with one rounding where the processor has that."""
        factors = (Value.of(each, self.dtype, self.lanes) for each in (a, b))
        intrinsic = f"fmuladd.{_mangled(self.dtype, self.lanes)}"
        return replace(self, name=_name(_call(self.type, intrinsic, *factors, self)))

    def sum(self) -> "Value":
        if (half := self.lanes // 2) > 0:
            return (self.shuffled(range(half)) + self.shuffled(range(half, self.lanes))).sum()
        return Value(_name(f"extractelement {self}, i32 0"), self.dtype)

    def any(self) -> "Value":
        return Value(_name(_call("i1", f"vector.reduce.or.v{self.lanes}i1", self)), _TRUTH)


Number = Value | float
Index = Value | int


def where(condition: Value, then: Number, otherwise: Value) -> Value:
    chosen = Value.of(then, otherwise.dtype, otherwise.lanes)
    return replace(otherwise, name=_name(f"select {condition}, {chosen}, {otherwise}"))


def minimum(a: Number, b: Value) -> Value:
    return where(Value.of(a, b.dtype, b.lanes) < b, a, b)


def maximum(a: Number, b: Value) -> Value:
    return where(b < a, a, b)


@dataclass(frozen=True)
class Lanes:
    """Adjacent places from `start` on. Any that `mask` leaves out read as 0, and take nothing."""

    start: Index
    count: int
    mask: Value | None = None

    def among(self, condition: Value) -> Value:
        """The condition, but false where the mask is."""
        return condition if self.mask is None else condition & self.mask


@dataclass(frozen=True)
class Row:
    """Adjacent numbers in memory. Nothing checks an index."""

    pointer: str
    dtype: DType
    size: Index = 0

    def after(self, count: Index) -> "Row":
        one = _type(self.dtype, 0)
        place = _name(f"getelementptr {one}, ptr {self.pointer}, {Value.of(count)}")
        return Row(place, self.dtype)

    def __getitem__(self, at: Index | Lanes) -> Value:
        at = at if isinstance(at, Lanes) else Lanes(at, 0)
        place, kind = f"ptr {self.after(at.start).pointer}", _type(self.dtype, at.count)
        load = f"load {kind}, {place}, align 1"
        if at.mask is not None:
            arguments = place, "i32 1", at.mask, f"{kind} zeroinitializer"
            load = _call(kind, f"masked.load.{_mangled(self.dtype, at.count)}.p0", *arguments)
        return Value(_name(load), self.dtype, at.count)

    def __setitem__(self, at: Index | Lanes, number: Number) -> None:
        at = at if isinstance(at, Lanes) else Lanes(at, 0)
        value, place = Value.of(number, self.dtype, at.count), f"ptr {self.after(at.start).pointer}"
        store = f"store {value}, {place}, align 1"
        if at.mask is not None:
            arguments = value, place, "i32 1", at.mask
            store = _call("void", f"masked.store.{_mangled(self.dtype, at.count)}.p0", *arguments)
        listing.lines.append(store)

    def prefetch(self, at: Index) -> None:
        """Have this place brought into the cache meanwhile. It need not exist."""
        place = f"ptr {self.after(at).pointer}"
        listing.lines.append(_call("void", "prefetch.p0", place, "i32 0", "i32 2", "i32 1"))


@dataclass(frozen=True)
class Table:
    """Rows at even steps in memory."""

    first: Row
    height: Value
    step: Value

    def __getitem__(self, row: Index) -> Row:
        return replace(self.first.after(self.step * row), size=self.first.size)


class Variable:
    """A value that changes from one round of a loop to the next."""

    def __init__(self, start: Number, dtype: DType = INDEX, lanes: int = 0) -> None:
        self._like = Value(f"%v{next(_numbers)}", dtype, lanes)
        listing.lines.insert(0, f"{self._like.name} = alloca {self._like.type}")
        self.value = Value.of(start, dtype, lanes)

    @property
    def value(self) -> Value:
        return replace(self._like, name=_name(f"load {self._like.type}, ptr {self._like.name}"))

    @value.setter
    def value(self, new: Value) -> None:
        listing.lines.append(f"store {new}, ptr {self._like.name}")


@contextmanager
def when(condition: Value) -> Iterator[None]:
    """Do the block only if the condition holds."""
    then, after = f"then{next(_numbers)}", f"after{next(_numbers)}"
    listing.lines += [f"br {condition}, label %{then}, label %{after}", f"{then}:"]
    yield
    listing.lines += [f"br label %{after}", f"{after}:"]


def loop(start: Index, stop: Index | None = None, step: int = 1) -> Iterator[Value]:
    """Like `range`, upwards. The caller must not leave it early."""
    if stop is None:
        start, stop = 0, start
    counter = Variable(start)
    test, body, after = (f"{label}{next(_numbers)}" for label in ("test", "body", "after"))
    listing.lines += [f"br label %{test}", f"{test}:"]
    going = (index := counter.value) < stop
    listing.lines += [f"br {going}, label %{body}, label %{after}", f"{body}:"]
    yield index
    counter.value = index + step
    listing.lines += [f"br label %{test}", f"{after}:"]


def vectors(size: Index, lanes: int) -> Iterator[Lanes]:
    """The places from 0 to `size`, so many at a time. `lanes` is a power of two."""
    whole = Value.of(size) & -lanes
    for start in loop(0, whole, lanes):
        yield Lanes(start, lanes)
    with when(whole < size):
        steps = Value(f"<{', '.join(f'i64 {lane}' for lane in range(lanes))}>", INDEX, lanes)
        yield Lanes(whole, lanes, steps + whole < size)
