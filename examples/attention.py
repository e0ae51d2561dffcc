"""Multi-head attention over a sequence that is split across ranks, in memory linear in its length.

Scores exist for one block of keys at a time. Each query keeps its highest score so far, and
rescales what it has summed whenever that rises.
"""

import numpy as np
import scipy.special
from common import check, command_line, say, say_peak_memory, world

import commla

HEAD_WIDTH = 64


def features(kind):
    """Stand-ins for the projected queries (0), keys (1) and values (2)."""
    return lambda i, j: 2 * np.sin(0.37 * (i + 1) * (3 * j + kind + 1) ** 0.5, dtype=np.float32)


def by_tokens(length, width):
    splits = np.arange(world.size + 1) * length // world.size
    return commla.blocked(splits, [0, width], np.arange(world.size)[:, None])


def attend(Q, K, V, out, block):
    """out = softmax(Q K^T / √d) V, where `out` starts as zeros."""
    length, width = Q.shape
    shape = length, block
    scores = commla.zeros(shape, layout=by_tokens(*shape), dtype=Q.dtype, device=Q.device)
    highest, total = np.full((length, 1), -np.inf, Q.dtype), 0
    for start in range(0, length, block):
        keys, values = K[start : start + block], V[start : start + block]
        S = commla.matmul(Q, keys.T, out=scores[:, : keys.shape[0]], alpha=width**-0.5)
        before, highest = highest, np.maximum(highest, S.max(axis=1, keepdims=True))
        fading = np.exp(before - highest)
        S -= highest
        np.exp(S, out=S)
        total = fading * total + S.sum(axis=1, keepdims=True)
        out *= fading
        commla.matmul(S, values, out=out, beta=1)
    out /= total


def reference(shape, heads):
    q, k, v = (np.fromfunction(features(kind), shape).astype(np.float64) for kind in range(3))
    weights = (scipy.special.softmax(q[:, h] @ k[:, h].T / HEAD_WIDTH**0.5, axis=1) for h in heads)
    return [np.hstack([w @ v[:, h] for w, h in zip(weights, heads, strict=True)])]


def main():
    parser = command_line(__doc__, 4096, "tokens")
    parser.add_argument("--heads", type=int, default=4)
    parser.add_argument("--block", type=int, default=512, help="keys at a time")
    args = parser.parse_args()
    shape = args.size, args.heads * HEAD_WIDTH
    where = {"layout": by_tokens(*shape), "dtype": np.float32, "device": args.device}
    Q, K, V = (commla.from_function(features(kind), shape, **where) for kind in range(3))
    out = commla.zeros(shape, **where)
    heads = [slice(start, start + HEAD_WIDTH) for start in range(0, shape[1], HEAD_WIDTH)]
    for head in heads:
        attend(Q[:, head], K[:, head], V[:, head], out[:, head], args.block)
    say(f"{args.heads} heads over {args.size} tokens: the output's norm is {commla.norm(out):.4f}")
    say_peak_memory()
    if args.check:
        check("NumPy's", lambda: reference(shape, heads), 1e-4, output=out)


if __name__ == "__main__":
    main()
