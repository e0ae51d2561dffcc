"""Turns an entry of the table of operations into a call, for each way of running it."""
