"""The ways a message's bytes get from one rank to another."""
