"""Each operation as commla, ScaLAPACK and SciPy spell it.

`prepare` does the untimed work, such as factoring before a solve, and returns the call to time.
A distributed call leaves its result in the last operand; LU returns the pivots of the rank's rows.
"""
