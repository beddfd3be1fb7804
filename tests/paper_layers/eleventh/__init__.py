"""Forward passes of a further fifty layers from papers. All are model-written."""
