"""A second, held-out set of layers from papers, model-written and model-labelled."""
