"""From when to when a target is on screen: it is followed through the video round the hits of a search."""
