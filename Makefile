define HELP
make demo     multiply, factor, solve and redistribute on several ranks
make test     run a quick slice of the tests; `make test-full` runs every case on a 2D grid
make test-gpu run them on GPUs, with each transport; `make gpu` adds the GPU benchmark
make test-faults
              interrupt, starve and kill whole jobs, and watch 10,000 calls for leaks
make test-large
              pass 2^31 bytes and entries (needs 12 GB of memory)
make test-hosts
              run on three hosts, made of network namespaces (needs MPICH and iproute2)
make test-install
              install a wheel, and the last commit by its URL, into clean environments
make conformance
              run netlib's ScaLAPACK testers on the drop-in (Debian's scalapack-mpi-test)
make lint     run ruff, mypy and import-linter
make bench    time each operation beside its peers, and write build/benchmarks.html
make bench-cluster
              time commla and ScaLAPACK on a simulated cluster of 4 to 64 ranks (needs MPICH's headers)
make extras   install the examples' packages, without which their tests are skipped
make clean    remove .venv and the caches

Each sets up .venv by itself, and compiles what has changed. Settings, as in `make demo RANKS=6`:
  RANKS=N        ranks for the demo (default 4) or the benchmarks; for the tests, run only that launch
  ARGS="..."     arguments for the demo, pytest or the benchmarks
  MPI=system     use the machine's MPI (the default where mpiexec is on PATH or MPIEXEC is set)
  MPI=mpich      install PyPI's MPICH into .venv (the default elsewhere, and once it is there)
  MPIEXEC=srun   the launcher, with any flags; it is given -n N
  CUDA=13        the CUDA version of the CuPy that the GPU targets install (default 12)
  PYTHON=path    the interpreter, 3.11 or later (default python3)
  VENV=dir       keep the virtual environment elsewhere
  VENV=          install nothing: use PYTHON's own environment, such as an active conda one,
                 which must have Cython and setuptools
endef

PYTHON ?= python3
VENV ?= .venv
CUDA ?= 12

ifeq ($(VENV),)
  PY := $(shell $(PYTHON) -c 'import sys; print(sys.executable)')
  BIN := $(patsubst %/,%,$(dir $(PY)))
  MPIEXEC ?= $(or $(wildcard $(BIN)/mpiexec),mpiexec)
  BUILT := build/.built-$(shell $(PY) -c 'import sys; print(sys.implementation.cache_tag)')
  export PYTHONPATH := $(CURDIR)$(if $(PYTHONPATH),:$(PYTHONPATH))
else
  BIN := $(abspath $(VENV))/bin
  PY := $(BIN)/python
  SYSTEM_MPIEXEC := $(filter-out $(BIN)/%,$(shell command -v $(or $(firstword $(MPIEXEC)),mpiexec)))
  # A .venv that has MPICH keeps it when some package later puts another mpiexec on the PATH.
  KEEP_MPICH := $(if $(MPIEXEC),,$(wildcard $(VENV)/.ready-mpich))
  MPI ?= $(if $(KEEP_MPICH),mpich,$(if $(SYSTEM_MPIEXEC),system,mpich))
  BUILT := $(VENV)/.built
  READY := $(VENV)/.ready-$(MPI)
  ifeq ($(MPI),mpich)
    EXTRAS := dev,mpich
    MPIEXEC ?= $(BIN)/mpiexec
  else ifeq ($(MPI),system)
    EXTRAS := dev
    MPIEXEC ?= mpiexec
    # Have mpi4py load the library that belongs to this launcher, even if the linker can't see it.
    LIB := $(if $(filter %/mpiexec %/mpirun,$(SYSTEM_MPIEXEC)),$(dir $(SYSTEM_MPIEXEC))../lib)
    LIBMPI := $(if $(LIB),$(firstword $(wildcard $(LIB)/libmpi.so.*)))
    ifneq ($(LIBMPI),)
      export MPI4PY_LIBMPI ?= $(LIBMPI)
    endif
  else
    $(error MPI must be system or mpich, not "$(MPI)")
  endif
endif

export MPIEXEC
# Let Open MPI 4 and 5 start more ranks than there are cores, and run in a container as root.
export OMPI_MCA_rmaps_base_oversubscribe ?= 1
export PRTE_MCA_rmaps_default_mapping_policy ?= :oversubscribe
export OMPI_ALLOW_RUN_AS_ROOT ?= 1
export OMPI_ALLOW_RUN_AS_ROOT_CONFIRM ?= 1

.PHONY: help setup extras demo test conformance lint bench bench-cluster clean

help:
	@:$(info $(HELP))

setup: $(BUILT)

# An extra is installed once, as each installation compiles everything again.
extra = $(if $(VENV),$(VENV)/.extra-$(1))

extras: setup $(call extra,examples)

demo: setup
	$(MPIEXEC) -n $(or $(RANKS),4) $(PY) examples/solve.py $(ARGS)

test: setup
	$(PY) -m tests.launch $(addprefix --ranks=,$(RANKS)) $(ARGS)

.PHONY: test-full test-hosts test-faults test-large test-install
PATIENT := -o faulthandler_timeout=600

test-full: setup
	$(PY) -m tests.launch --full $(ARGS)
	$(PY) -m tests.differential --ranks 4 --seeds 1000:1600
	$(PY) -m tests.differential --ranks 8 --seeds 1000:1200

ACROSS_HOSTS := $(addprefix tests/test_,$(addsuffix .py,grids lu cholesky matmul files random_cases))

test-hosts: setup
	tests/hosts/cluster $(PY) -m tests.launch --ranks=6 tests/hosts/placement.py $(ACROSS_HOSTS) --share=quick $(ARGS)

test-faults: setup
	$(PY) -m pytest -q $(addprefix tests/slow/,endings.py company.py shortage.py) $(ARGS)
	LEAK_CALLS=10000 $(PY) -m tests.launch --ranks=2 $(PATIENT) tests/test_leaks.py

test-large: setup
	$(PY) -m tests.launch --ranks=1 --ranks=2 $(PATIENT) tests/slow/large.py $(ARGS)

test-install: setup
	$(PY) -m pytest -q $(PATIENT) tests/slow/install.py $(ARGS)

.PHONY: setup-gpu test-gpu bench-gpu gpu

setup-gpu: setup $(call extra,cuda$(CUDA))

test-gpu: setup-gpu
	$(PY) -m tests.launch --gpu=real $(addprefix --ranks=,$(RANKS)) $(ARGS)

bench-gpu: setup-gpu
	$(PY) -m benchmarks.gpu --mpiexec="$(MPIEXEC)" $(ARGS)

# For a few minutes on a GPU: the tests that only a GPU has, and then the targets even if some fail.
gpu:
	$(MAKE) test-gpu RANKS="1 4" ARGS=tests/test_gpu.py; tested=$$?; $(MAKE) bench-gpu && exit $$tested

# The testers bring their own MPI and launcher, whichever MPI the environment holds.
conformance: setup
	$(PY) -m tests.conformance $(ARGS)

lint: setup
	$(PY) -m ruff check .
	$(PY) -m ruff format --check .
	$(PY) -m mypy
	$(BIN)/lint-imports

bench: setup $(call extra,bench)
	$(PY) -m benchmarks.one_rank
	$(PY) -m benchmarks --mpiexec="$(MPIEXEC)" $(addprefix --ranks=,$(RANKS)) $(ARGS)

bench-cluster: setup
	$(PY) -m benchmarks.cluster $(addprefix --ranks=,$(RANKS)) $(ARGS)

clean:
	rm -rf .venv build *.egg-info .import_linter_cache .mypy_cache .pytest_cache .ruff_cache
	find commla -name '*.so' -delete

$(BUILT): $(READY) setup.py $(shell grep -rlE --include='*.py' '^(import|from) cython' commla)
	$(PY) setup.py --quiet build_ext --inplace
	touch $@

ifneq ($(VENV),)
$(READY): pyproject.toml
	test -x $(PY) -a -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(if $(wildcard $(filter-out $@,$(VENV)/.ready-mpich)),$(PY) -m pip uninstall --quiet --yes mpich)
	rm -f $(VENV)/.ready-*
	$(PY) -m pip install --quiet --disable-pip-version-check --editable '.[$(EXTRAS)]'
	touch $@ $(BUILT)

$(VENV)/.extra-%: $(READY)
	$(PY) -m pip install --quiet --disable-pip-version-check --editable '.[$*]'
	touch $@
endif
