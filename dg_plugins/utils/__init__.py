"""File I/O, distributed execution, progress bars and device selection."""
