//! Kernels: their views of memory, their IR and the code that each device runs.
