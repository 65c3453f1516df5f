"""Subtitles and closed captions, as timed cues."""
