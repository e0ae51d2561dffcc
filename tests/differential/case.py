"""One call: its operands placed in watched memory, and the promises that hold for any call."""

import contextlib

import numpy as np

import commla

from .. import device
from ..support import DTYPES
from .draws import Draws
from .storage import ScalapackMatrix, Watch, Window, dealt_out


class Case(Draws):
    def __init__(self, name, rng, comm, scale=None):
        super().__init__(rng, comm.size, scale)
        self.name, self.comm, self.cleanup = name, comm, contextlib.ExitStack()
        self.may_alias, self.aliased, self.refused = self.chance(0.4), False, False
        # What stands where nothing may be read. An overlapping `out` is read, so it gets no NaN.
        self.junk = 9.0 if self.may_alias or self.chance(0.3) else np.nan
        self.check_finite = not np.isnan(self.junk)
        self.notes, self._places = [], {}

    def with_junk(self, a, kept):
        return np.where(kept, a, self.junk)

    def place(self, a):
        """`a` as a DistMatrix, which is often a view into a larger one."""
        return self._framed([(self._window(a.shape), a)])[0][0]

    def place_or_share(self, b):
        """A right-hand side, and its values: a DistMatrix, a NumPy matrix or a NumPy vector."""
        if self.chance(0.7):
            return self.place(b), b
        b = b[:, 0] if b.shape[1] and self.chance() else b
        shared = np.array(b, order=self.pick("CF"))
        columns = shared[:, None] if b.ndim == 1 else shared
        watch = Watch(columns.shape, [(*map(np.arange, columns.shape), columns)])
        self._places[id(shared)] = shared, watch, Window("N", 0, 0, columns.shape)
        return shared, b

    def place_with_output(self, inputs, shape, dtype, *, read=True, where=True):
        """The inputs, an `out` that can hold `dtype` and may share memory with one, and its values.

        The call may change `out` only `where`, and finds junk there unless it is to `read` it.
        """
        fitting = [kind for kind in DTYPES if np.can_cast(dtype, kind, "same_kind")]
        hosts = [i for i, a in enumerate(inputs) if a.dtype in fitting and self.may_alias]
        host = self.pick(hosts) if hosts else None
        kind = self.pick(fitting) if self.mixes_dtypes else dtype
        c = self.dense(*shape, dtype=kind if host is None else inputs[host].dtype)
        c = self.with_junk(c, read & np.asarray(where))
        matrices = [None if i == host else self.place(a) for i, a in enumerate(inputs)]
        if host is None:
            out = self.place(c)
        else:
            self.aliased, window = True, self._window(inputs[host].shape)
            target = self._window_meeting(window, shape)
            (out, matrices[host]), frame = self._framed([(target, c), (window, inputs[host])])
            c = target.of(frame)
            if target == window and self.chance(0.7):
                out = matrices[host]
        self.may_change(out, where)
        return matrices, out, c

    def place_for_scalapack(self, a, ictxt, **style):
        A = ScalapackMatrix(a, ictxt, **style)
        self._places[id(A)] = A, A.watch, A.window
        self.notes.append(f"{a.dtype} {a.shape} stored with {style}")
        return A

    def _window(self, shape):
        top, left = (self.pick([0, 0, 0, 1, 9, 32]) for _ in range(2))
        return Window(self.pick("NNNTCH"), top, top if self.chance() else left, shape)

    def _window_meeting(self, window, shape):
        same = window._replace(shape=shape)
        shifted = same._replace(top=self.pick(range(12)), left=self.pick(range(12)))
        beside = same._replace(left=window.slices[1].stop)
        return self.pick([same, same, same._replace(op=self.pick("NTCH")), shifted, beside])

    def _framed(self, contents):
        """One matrix that holds some windows' values. Returns their views, and all its entries."""
        ends = np.max([[side.stop for side in window.slices] for window, _ in contents], axis=0)
        shape = tuple(int(end) + self.pick([0, 0, 1, 9]) for end in ends)
        frame = np.full(shape, np.nan, contents[0][1].dtype)
        for window, values in contents:
            window.fill(frame, values)
        layout, order = self.layout(shape), self.pick("CF")
        padding = self.pick([(0, 0), (0, 0), (3, 2)])
        watch = Watch(shape, dealt_out(frame, layout, self.comm.rank, order, padding))
        arrays = [buffer[: len(rows), : len(cols)] for rows, cols, buffer in watch.pieces]
        arrays = arrays or [device.put(np.empty((0, 0), frame.dtype))]
        whole = commla.from_local(arrays, layout, comm=self.comm)
        views = [window.of(whole) for window, _ in contents]
        for view, (window, _) in zip(views, contents, strict=True):
            self._places[id(view)] = view, watch, window
        windows = " and ".join(str(window) for window, _ in contents)
        self.notes.append(f"{windows} of {whole}, order {order}, padding {padding}")
        return views, frame

    def may_change(self, matrix, where=True, *, refused=False):
        _, watch, window = self._places[id(matrix)]
        watch.allow_writes(window, where, refused)

    def overwrite(self, matrix, unread=False):
        """Whether to give `matrix` up. Only `unread` entries are lost to a refusal."""
        if given_up := self.chance(0.3):
            self.may_change(matrix)
            self.may_change(matrix, unread, refused=True)
        return given_up

    def call(self, function, *arguments, **keywords):
        """Under random options. If it is refused for memory, it is repeated without a limit."""
        options = self.options()
        shown = [*map(_brief, arguments), *(f"{k}={_brief(v)}" for k, v in keywords.items())]
        self.notes.append(f"{function.__name__}({', '.join(shown)}) under {options}")
        if options["memory_limit"]:
            try:
                with commla.options(**options):
                    result, refusal = function(*arguments, **keywords), None
            except MemoryError as error:
                self.refused, refusal = True, str(error)
                self.notes.append(f"refused: {refusal}")
            changes = self._count_changes(refused=True) if refusal else 0
            refusals, changes = zip(*self.comm.allgather((refusal, changes)), strict=True)
            assert len(set(refusals)) == 1, "the ranks were refused differently"
            assert not any(changes), "a call that was refused changed its operands"
        if self.refused or not options["memory_limit"]:
            with commla.options(**options | {"memory_limit": None}):
                result = function(*arguments, **keywords)
        assert not self._count_changes(refused=False), "entries outside the output changed"
        assert keywords.get("out") is None or _returns(result, keywords["out"])
        return result

    def _count_changes(self, *, refused):
        watches = {watch for _, watch, _ in self._places.values()}
        return sum(watch.count_changes(refused=refused) for watch in watches)


def _returns(result, out):
    return result is out or (isinstance(result, tuple) and result[0] is out)


def _brief(value):
    if isinstance(value, tuple | list):
        return f"[{', '.join(map(_brief, value))}]"
    return f"<{type(value).__name__} {value.shape}>" if getattr(value, "ndim", 0) else repr(value)
