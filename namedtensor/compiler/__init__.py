"""Record, simplify, fuse, emit for the CPU or CUDA, and replay."""
