"""Compile the innermost modules with Cython. All other settings are in pyproject.toml."""

import os
import re
from pathlib import Path

import numpy as np
from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import CompileError, ExecError, PlatformError

# A module is compiled if it imports cython.
SOURCES = [
    path
    for path in sorted(Path("commla").rglob("*.py"))
    if re.search(r"^(import|from) cython\b", path.read_text(encoding="utf-8"), re.MULTILINE)
]
DIRECTIVES = {"language_level": 3, "infer_types": True, "cpow": True, "auto_pickle": False}
NO_COMPILER = (
    "commla needs a C compiler and Python's headers to build its inner loops, and this failed:\n"
    "  {error}\n"
    "Install them (Debian: apt install gcc python3-dev; conda: c-compiler), or name one in $CC."
)


class Build(build_ext):
    def finalize_options(self):
        super().finalize_options()
        self.parallel = self.parallel or os.cpu_count()

    def build_extensions(self):
        try:
            super().build_extensions()
        except (CompileError, ExecError, PlatformError) as error:
            raise SystemExit(NO_COMPILER.format(error=error)) from None


extensions = [
    Extension(
        ".".join(path.with_suffix("").parts),
        [str(path)],
        include_dirs=[np.get_include()],
        define_macros=[("NPY_NO_DEPRECATED_API", "NPY_2_0_API_VERSION")],
        # Without fused multiply-adds, every processor plans alike.
        extra_compile_args=["-O3", "-g0", "-ffp-contract=off"],
    )
    for path in SOURCES
]
setup(
    ext_modules=cythonize(extensions, build_dir="build/cython", compiler_directives=DIRECTIVES),
    cmdclass={"build_ext": Build},
)
