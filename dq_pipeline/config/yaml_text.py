"""Writing YAML that parsers of versions 1.1 and 1.2 read alike."""

import re
import sys
from decimal import Decimal
from io import StringIO
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.representer import SafeRepresenter

_PLAIN = re.compile(r"(?!(y|n|yes|no|on|off|true|false|null)\Z)[a-z_][\w ./()<>=*-]*", re.I)


_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?")


class _Representer(SafeRepresenter):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def text(self, text: str) -> Any:
        if self.default_flow_style and _NUMBER.fullmatch(text):
            return self.represent_scalar(
                f"tag:yaml.org,2002:{'float' if '.' in text else 'int'}", text
            )
        style = None if _PLAIN.fullmatch(text) else "'" if '"' in text else '"'
        return self.represent_scalar(
            "tag:yaml.org,2002:str", text, style if text.isprintable() else '"'
        )

    def number(self, number: Decimal | float) -> Any:
        digits = format(Decimal(str(number)), "f").removesuffix(".0")
        return self.represent_scalar(
            f"tag:yaml.org,2002:{'float' if '.' in digits else 'int'}", digits
        )


_Representer.add_representer(str, _Representer.text)
_Representer.add_representer(float, _Representer.number)
_Representer.add_representer(Decimal, _Representer.number)


def yaml_text(content: Any, *, flow: bool = False) -> str:
    text, yaml = StringIO(), YAML(typ="safe", pure=True)
    yaml.Representer = _Representer
    yaml.default_flow_style = flow
    yaml.representer.sort_base_mapping_type_on_output = False
    yaml.width = sys.maxsize
    yaml.indent(mapping=2, sequence=4, offset=2)
    yaml.dump(content, text)
    return text.getvalue()


def yaml_value(value: Any) -> str:
    """A value on one line, for a pipeline file. There, a number as written is also a text."""
    return yaml_text({"key": value}, flow=True).removeprefix("{key: ").removesuffix("}\n")


def present(**settings: Any) -> dict[str, Any]:
    """The settings that are not empty. Zero and false count as values."""
    return {key: value for key, value in settings.items() if value not in (None, "", [], {})}
