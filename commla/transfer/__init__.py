"""The engine that moves all matrix data between layouts."""
