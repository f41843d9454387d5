"""A model provider on loopback that follows a script in the prompt, so agent CLIs run offline.

It speaks Anthropic Messages, OpenAI Responses, OpenAI Chat Completions and Gemini. The newest user
message that holds steps is the script; the number of tool results after it selects the step.

    [[bash: COMMAND]]     call the CLI's own shell tool
    [[tool: NAME JSON]]   call any tool ({"_raw": TEXT} for a freeform tool)
    [[say: TEXT]]         end the turn with TEXT (the default is "ok")

These change the step that follows them:

    [[tokens: N]]         report N output tokens (the default is 10), or stop at the limit
    [[reasoning: N]]      of which N were reasoning
    [[input: N]]          report N input tokens (the default is 100)
    [[cached: N]]         of which N were read from the cache
    [[cache_write: N]]    and N were written to it
    [[repeat: N]]         say the text N times over
    [[sleep: SECONDS]]    wait before answering
    [[fail: STATUS N]]    answer the first N tries with that HTTP status (all, without N)
    [[drop: N]]           drop the connection midway through the first N tries (all, without N)
    [[limit: SECONDS]]    answer with a usage limit, which resets SECONDS after the first try
    [[overflow: N]]       report a full context on the first N tries (all, without N)
    [[truncate]]          end the reply at the output limit
"""

from hmz_testkit.model._http import Reply
from hmz_testkit.model._model import ScriptedModel
from hmz_testkit.model._requests import ModelRequest

__all__ = ["ModelRequest", "Reply", "ScriptedModel"]
