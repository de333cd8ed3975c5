"""What the figures of all analyses are drawn with."""
