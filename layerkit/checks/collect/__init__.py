"""From a target of ``layerkit check``, which is a name, a file or a folder, to its layers."""
