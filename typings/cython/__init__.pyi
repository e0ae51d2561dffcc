"""For mypy: Cython's C types as the Python types that they behave like. Pointers go unchecked."""

import builtins
from contextlib import AbstractContextManager
from typing import Any, TypeAlias, TypeVar

T = TypeVar("T")

Py_ssize_t: TypeAlias = builtins.int
int: TypeAlias = builtins.int
char: TypeAlias = builtins.int
uint: TypeAlias = builtins.int
longlong: TypeAlias = builtins.int
size_t: TypeAlias = builtins.int
ulonglong: TypeAlias = builtins.int
float: TypeAlias = builtins.float
double: TypeAlias = builtins.float
bint: TypeAlias = builtins.bool
void: TypeAlias = None

p_char: TypeAlias = Any
p_const_void: TypeAlias = Any
p_double: TypeAlias = Any
p_float: TypeAlias = Any
p_int: TypeAlias = Any
p_longlong: TypeAlias = Any
p_Py_ssize_t: TypeAlias = Any
p_uint: TypeAlias = Any
p_ulonglong: TypeAlias = Any
p_void: TypeAlias = Any
pp_void: TypeAlias = Any
pointer: Any
NULL: Any

class _NoGil(AbstractContextManager[None]):
    def __call__(self, function: T) -> T: ...
    def __exit__(self, *_: object) -> None: ...

nogil: _NoGil

class _Decorator:
    def __call__(self, decorated: T) -> T: ...

cclass: _Decorator
ccall: _Decorator
cfunc: _Decorator
final: _Decorator
inline: _Decorator
no_gc: _Decorator

def exceptval(*, check: bool) -> _Decorator: ...
def freelist(size: builtins.int) -> _Decorator: ...
def address(value: object) -> Any: ...
def sizeof(kind: object) -> builtins.int: ...
def struct(**fields: object) -> Any: ...
def fused_type(*kinds: object) -> Any: ...
def cast(kind: object, value: object) -> Any: ...
def declare(kind: object, value: object = ..., *, visibility: str = ...) -> Any: ...
