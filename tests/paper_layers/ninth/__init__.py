"""Forward passes of fifty layers from papers whose first authors run from L to Z."""
