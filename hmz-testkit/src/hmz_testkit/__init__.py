"""A scripted model, conformance suites and templates for hmz plugins."""
