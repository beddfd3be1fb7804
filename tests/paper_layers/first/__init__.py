"""Model-written layers from deep-learning papers, with model-labelled mistakes in some."""
