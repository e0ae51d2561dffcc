"""The Hermitian eigenproblem in two stages: to a band, to a tridiagonal matrix, and back."""
