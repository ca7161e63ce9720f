"""Operators, and how a call of one is resolved and run. It knows no array but NumPy's."""
