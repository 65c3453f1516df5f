"""Channels: each owns one kind of evidence, from a keyframe's pixels to a query's scores."""
