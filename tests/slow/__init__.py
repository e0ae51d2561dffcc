"""Opt-in tests, each file with a make target. Their names keep pytest from finding them itself."""
