"""Bytes on the wire, all-reduce times and the planner's own time."""
