"""Git worktrees, snapshots, copies and scratch folders, on top of any hmz environment."""
