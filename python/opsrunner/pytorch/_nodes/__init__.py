"""Nodes of the library's ops, as values that point to their operands.

They say in the library's terms what PyTorch computes, and nothing more: the library's own passes
simplify the graph. Whatever no output reaches is never written.
"""
