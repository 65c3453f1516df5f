"""The `description` channel, which finds shots by words that say what is seen."""
