"""A high estimate of a request's input tokens, made without the provider's tokenizer."""

import json
import string

from hmz.plugins import Json

# For the instructions that a provider adds, as on how to call tools.
_HIDDEN_PROMPT_TOKENS = 1000
# For the markers around a message or one of its parts.
_PART_TOKENS = 4
_IMAGES = ("image", "image_url", "input_image", "computer_screenshot")
_FILES = ("document", "file", "input_file", "container_upload", "video_url", "audio_url")
_REFERENCES = ("file_id", "file_url", "image_url", "url")
_STORED_INPUT = ("previous_response_id", "conversation", "prompt")
_LOWER_CASE_AS_A = bytes.maketrans(string.ascii_lowercase.encode(), b"a" * 26)


def text_tokens(text: str) -> int:
    """Count a token for every byte, but one for two lower-case letters and none for their space.

    Ordinary text comes to about twice its real count. Digits, base64 and rare scripts, which can
    take a token for each byte, are not undercounted.
    """
    data = text.encode(errors="surrogatepass").translate(_LOWER_CASE_AS_A)
    return len(data) - data.count(b"aa") - data.count(b" a")


class RequestInput:
    """What a request's body gives the model to read."""

    def __init__(self, body: Json) -> None:
        self.has_url = False
        """Whether the provider would fetch a file or an image for it."""
        self._is_whole = not any(body.get(name) for name in _STORED_INPUT)
        self._texts: list[str] = []
        self._parts = self._images = 0
        self._add(body)

    def tokens(self, *, per_image: int) -> int | None:
        """Return the estimate, or None if the request refers to input that it does not hold."""
        if not self._is_whole:
            return None
        markers = _HIDDEN_PROMPT_TOKENS + self._parts * _PART_TOKENS
        return markers + text_tokens(" ".join(self._texts)) + self._images * per_image

    def _add(self, value: object) -> None:
        if isinstance(value, dict):
            self._add_part(value)
        elif isinstance(value, list):
            for item in value:
                self._add(item)
        else:
            self._texts.append(str(value))

    def _add_part(self, part: Json) -> None:
        self._parts += 1
        kind = part.get("type")
        references = _references(part) if kind in (*_IMAGES, *_FILES) else []
        self.has_url |= any("://" in one for one in references)
        if kind in _IMAGES:
            self._images += 1
            return
        if references or kind == "item_reference":
            self._is_whole = False
        for name, value in part.items():
            # A model reads schemas and arguments as JSON, and `type` means something else in them.
            if name in ("tools", "schema") or (kind, name) == ("tool_use", "input"):
                self._texts.append(json.dumps(value, ensure_ascii=False))
            else:
                self._add(value)


def _references(part: Json) -> list[str]:
    """Return the ids and URLs that an image or a file has in place of its data."""
    places = [part, *(value for value in part.values() if isinstance(value, dict))]
    values = (place.get(name) for place in places for name in _REFERENCES)
    return [one for one in values if one and isinstance(one, str) and not one.startswith("data:")]
