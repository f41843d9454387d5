"""Size limits, so that one mistake cannot fill the memory or the disk."""

MIB = 1024 * 1024

SETTINGS_BYTES = 1 * MIB
TASK_BYTES = 16 * MIB
STATE_VALUE_BYTES = 16 * MIB
PROTOCOL_LINE_BYTES = 128 * MIB
COMMAND_OUTPUT_BYTES = 64 * MIB
SKILL_BYTES = 32 * MIB
CALL_DEPTH = 64
