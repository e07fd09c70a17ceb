"""Live capture: the recorder, the segments that it writes, and those segments as batches."""
