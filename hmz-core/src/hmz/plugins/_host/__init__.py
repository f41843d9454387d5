"""How hmz hosts plugins: discovery, the capability check and install hints."""
