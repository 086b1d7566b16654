"""The functions that every expression can call. Each module has `OVERLOADS`."""
