"""Pure decisions and their cost. Every rank reaches the same plan without communicating."""
