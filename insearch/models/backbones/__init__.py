"""The image networks that give a picture a vector and a grid of tokens."""
