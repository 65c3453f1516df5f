"""Cutting a stream of frames into shots, and choosing the keyframes of each."""
