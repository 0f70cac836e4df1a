"""A search that hands out single points, and takes their values in any order."""
