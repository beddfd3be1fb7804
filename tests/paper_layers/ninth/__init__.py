"""Forward passes of fifty more layers from papers. All are model-written."""
