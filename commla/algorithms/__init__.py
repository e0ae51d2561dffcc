"""Distributed algorithms, which reach memory through a backend and ranks through transfers."""
