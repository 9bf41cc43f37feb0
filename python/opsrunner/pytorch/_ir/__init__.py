"""A graph of the library's ops, as values that point to their operands.

The functions that make values simplify as they go, and whatever no output reaches is never written.
"""
