"""The kernels. They check no bounds: `lowering` gives them their shapes, tables and scratch memory."""
