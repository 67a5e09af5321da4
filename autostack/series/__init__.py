"""Series in time: the grid of periods, the labels so far, and what they say about a later row."""
