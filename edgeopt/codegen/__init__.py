"""The C back end: plan the kernels, allocate the arena, then emit the text."""
