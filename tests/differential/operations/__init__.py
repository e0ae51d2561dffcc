"""What each seed calls.

An operation is a generator. All ranks run it up to its one `yield`, which hands over the results.
One rank then gets them back as NumPy arrays, and runs the checks that follow.
"""

from . import entrywise, factorizations, products, scalapack, solves

SCHEDULE = [
    (name, operation)
    for module in (products, entrywise, factorizations, solves, scalapack)
    for operation, names in module.OPERATIONS.items()
    for name in names
]
"""Seeds take these in turn, so a name that is listed twice gets twice the cases."""
