"""The cpu kernels. They check no bounds, and trust `lowering` for their shapes, tables and scratch memory."""
