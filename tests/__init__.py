"""commla's tests. `make test` runs them all; see launch.py."""
