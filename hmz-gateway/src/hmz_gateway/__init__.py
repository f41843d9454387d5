"""A gateway between agents and their model providers."""
