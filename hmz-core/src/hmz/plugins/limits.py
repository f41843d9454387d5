"""Limits on size, time and depth, so that one mistake cannot fill the memory or the disk."""

MIB = 1024 * 1024
"""The bytes in one MiB."""

SETTINGS_BYTES = 1 * MIB
"""The largest settings file."""
TASK_BYTES = 16 * MIB
"""The largest task, or message to a run's control socket."""
STATE_VALUE_BYTES = 16 * MIB
"""The largest artifact or value of `ctx.state`, as JSON."""
PROTOCOL_LINE_BYTES = 128 * MIB
"""The largest message from a CLI."""
COMMAND_OUTPUT_BYTES = 64 * MIB
"""The most output of a command that is kept whole."""
COMMAND_TAIL_BYTES = 1 * MIB
"""How much `Machine.run_keeping_tail` keeps of a longer stream."""
SKILL_BYTES = 32 * MIB
"""The largest skill, counting all its files."""
IMAGE_BYTES = 15 * MIB // 4
"""The largest image. In base64 it is 5 MiB, which every provider accepts."""
ALL_IMAGES_BYTES = 12 * MIB
"""The most that one prompt's images may total. In base64 it is 16 MiB, for the same reason."""
MCP_START_SECONDS = 120
"""How long a role's MCP server gets to start."""
MCP_CALL_SECONDS = 2_000_000
"""The timeout of a tool call, for a CLI that needs one: 23 days, near JavaScript's longest."""
CALL_DEPTH = 64
"""The longest chain of flow calls."""
