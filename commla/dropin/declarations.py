"""The C declarations of the routines, from their table."""

from commla.scalapack.signatures import Parameter, Routine

# The functions of the C library that the runtime calls. dlsym must be called from within the
# drop-in, because RTLD_NEXT means "after the caller's library".
HEADERS = ("dlfcn.h", "fenv.h", "stdlib.h")
SUPPORT = """
    static void *const RTLD_NEXT;
    static void *const RTLD_DEFAULT;
    void *dlsym(void *, const char *);
    typedef struct { ...; } fenv_t;
    int feholdexcept(fenv_t *);
    int fesetenv(const fenv_t *);
    int atexit(void (*)(void));
    extern "Python" void print_log(void);
"""


def real_type(routine: Routine) -> str:
    return "float" if routine.prefix in "sc" else "double"


def result_type(routine: Routine) -> str:
    return real_type(routine) if routine.stem == "lange" else "void"


def prototype(routine: Routine, name: str, *extra: str) -> str:
    """Fortran passes every argument by reference, and a complex number as two real ones."""

    def pointer(parameter: Parameter) -> str:
        types = {"letter": "char", "scalar": real_type(routine), "array": "void"}
        return types.get(parameter.kind, "int") + " *"

    arguments = ", ".join([*map(pointer, routine.parameters.values()), *extra])
    return f"{result_type(routine)} {name}({arguments})"
