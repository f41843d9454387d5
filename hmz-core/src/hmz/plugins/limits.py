"""Size limits, so that one mistake cannot fill the memory or the disk."""

MIB = 1024 * 1024

SETTINGS_BYTES = 1 * MIB
TASK_BYTES = 16 * MIB
STATE_VALUE_BYTES = 16 * MIB
PROTOCOL_LINE_BYTES = 128 * MIB
COMMAND_OUTPUT_BYTES = 64 * MIB
COMMAND_TAIL_BYTES = 1 * MIB
SKILL_BYTES = 32 * MIB
# In base64 these are 5 and 16 MiB, which is as much as every provider takes.
IMAGE_BYTES = 15 * MIB // 4
ALL_IMAGES_BYTES = 12 * MIB
MCP_START_SECONDS = 120
# In effect none. It is about the longest timer that JavaScript allows: 23 days.
MCP_CALL_SECONDS = 2_000_000
CALL_DEPTH = 64
