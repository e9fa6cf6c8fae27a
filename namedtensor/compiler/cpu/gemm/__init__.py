"""Matrix products, generated: their layout, blocking, packing and microkernel."""
