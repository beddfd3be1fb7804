"""A sixth set of layers from papers, each with a forward and no backward."""
