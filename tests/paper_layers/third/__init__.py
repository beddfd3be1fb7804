"""Model-written layers and losses from published papers. They have a forward and no backward."""
