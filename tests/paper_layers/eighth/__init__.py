"""Forward passes of seventy more layers from papers. All are model-written."""
