"""Render the report's prose from the Jinja macros in `report/**/*.md.j2`."""

import re
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from phonoprobe.report import markdown, naming

_ENVIRONMENT = Environment(
    loader=FileSystemLoader(Path(__file__).parent), undefined=StrictUndefined
)
_ENVIRONMENT.filters |= {
    "capitalize_first_letter": markdown.capitalize_first_letter,
    "escape_markdown": markdown.escape_markdown,
    "format_column_name": markdown.format_column_name,
    "format_number": markdown.format_number,
    "format_truncated_list": markdown.format_truncated_list,
    "join_with_and": markdown.join_with_and,
    "name_corpus": naming.name_corpus,
    "name_speakers": naming.name_speakers,
    "pluralize_count": markdown.pluralize_count,
}


def render_macro(template: str, macro: str, /, **arguments: object) -> str:
    """Call `macro` of `<template>.md.j2` and return its Markdown.

    Whitespace is collapsed within each paragraph, and removed before punctuation. A blank line
    separates paragraphs.
    """
    module = _ENVIRONMENT.get_template(f"{template}.md.j2").module
    paragraphs = re.split(r"\n\n+", getattr(module, macro)(**arguments))
    text = "\n\n".join(" ".join(text.split()) for text in paragraphs if text.strip())
    return re.sub(r" (?=[,.;](\s|$))", "", text)
