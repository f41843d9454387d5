"""`hmz new`. Nothing here needs pytest."""
