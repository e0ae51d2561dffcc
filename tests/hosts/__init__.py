"""Three hosts on one machine: `make test-hosts`."""
