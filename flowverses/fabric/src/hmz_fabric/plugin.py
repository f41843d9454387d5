"""What this distribution declares to hmz."""
