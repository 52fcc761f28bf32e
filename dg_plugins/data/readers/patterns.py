"""The patterns of `dg.data.name_patterns`."""

import re
from collections.abc import Sequence

from ...errors import UserError, make_unknown_name_error
from ..records import normalize_label
from .scan import strip_image_suffix

_FIELDS = ("identity", "camera", "time", "domain")


class NamePattern:
    """A pattern for the end of a path without its suffix. `{field}` and `*` match text within one path component.

    Raises:
        UserError: If `text` has a field outside `fields`, or lacks `required_field`.
    """

    def __init__(self, text: str, fields: Sequence[str] = _FIELDS, required_field: str | None = "identity") -> None:
        self.text = text
        tokens = re.split(r"(\{.*?\}|\*)", strip_image_suffix(normalize_label(text)).removesuffix(".*"))
        if required_field and f"{{{required_field}}}" not in tokens:
            raise UserError(
                f"The name pattern '{text}' has no {{{required_field}}}. Write it like '{{identity}}_cam{{camera}}'."
            )
        # A path has several parses if and only if the shortest and the longest choices of fields differ.
        self._shortest, self._longest = (_compile_tokens(tokens, fields, is_lazy) for is_lazy in (True, False))

    def is_match(self, name: str) -> bool:
        """Return whether the pattern matches the relative path `name`."""
        return bool(self._shortest.search(name))

    def parse_names(self, names: Sequence[str]) -> list[dict[str, str]]:
        """Return the fields of each of `names`, which must all match.

        Raises:
            UserError: If a name has several parses that would group the images differently.
        """
        shortest, longest = (
            [match.groupdict() for match in map(regex.search, names) if match]
            for regex in (self._shortest, self._longest)
        )
        for field in shortest[0]:
            pairs = [(first[field], second[field]) for first, second in zip(shortest, longest)]
            # In `c{camera}_*`, a camera number ends at the first separator.
            is_camera_number = field == "camera" and all(re.split(r"\D", b)[0] == a for a, b in pairs)
            is_equivalent = len(set(pairs)) == len(dict(pairs)) == len({second for _, second in pairs})
            if not (is_camera_number or (is_equivalent and (field != "time" or all(a == b for a, b in pairs)))):
                name, (first, second) = next((name, pair) for name, pair in zip(names, pairs) if pair[0] != pair[1])
                raise UserError(
                    f"The name pattern '{self.text}' matches '{name}' in several ways: its {field} can be '{first}' or "
                    f"'{second}'. In dg.data.name_patterns (--name-pattern), write out the fixed text and every "
                    "separator, as in '{identity}_cam{camera}_*' or '{identity}_{camera}_*_*'."
                )
        return shortest


def _compile_tokens(tokens: Sequence[str], fields: Sequence[str], is_lazy: bool) -> re.Pattern[str]:
    source, modifier = "", "?" * is_lazy
    for token in tokens:
        if token.startswith("{") and token.endswith("}"):
            if (field := token[1:-1]) not in fields:
                raise make_unknown_name_error("field of dg.data.name_patterns", field, fields)
            source += f"(?P={field})" if f"(?P<{field}>" in source else f"(?P<{field}>[^/]+{modifier})"
        else:
            source += f"[^/]*{modifier}" if token == "*" else re.escape(token)
    return re.compile(f"(?:^|/){source}$")
