"""The `words` channel, which finds rigid, textured things by their local features."""
