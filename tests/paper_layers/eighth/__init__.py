"""Forward passes of layers from papers whose first authors run from A to K."""
