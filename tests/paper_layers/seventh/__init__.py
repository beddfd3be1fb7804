"""Forward passes of layers from papers, written in ordinary NumPy."""
