"""`hmz work`: the worktrees and branches that runs kept."""
