"""Each operation's operands, flops, spelling in every library, and check."""

from benchmarks.operations import entrywise, orthogonal, products, systems

OPERATIONS = {
    operation.name: operation
    for module in (products, systems, orthogonal, entrywise)
    for operation in module.TABLE
}
