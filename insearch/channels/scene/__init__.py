"""The `scene` channel, which finds things and places by the patch tokens of a neural network."""
