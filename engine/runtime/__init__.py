"""Running a program: inputs, placement, memory, execution and verification."""
