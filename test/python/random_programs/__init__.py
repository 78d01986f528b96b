"""Seeded random linalg programs, each with its inputs and the results that NumPy gives."""
