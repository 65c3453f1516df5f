"""From files to shots and keyframes: pictures and video as they are displayed, read once and streamed."""
