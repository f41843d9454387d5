"""Reading records and repositories into the data that pages show.

Only the list of runs and the spend by day are cached. A run's pages read just the kinds of event
that they need.
"""
