"""HTML and Markdown: the visible text, with blocks and cells apart."""

import pytest

from polyspan.formats.readers.html import extract_html_text
from polyspan.formats.readers.markdown import extract_markdown_text

HTML_CASES = {
    "entities": ("<p>J&uuml;rgen &amp; Ren&#233;</p>", "Jürgen & René"),
    "inline": ("<p><b>K</b>öln and\n  <a href=x>New</a> <i>York</i>.", "Köln and New York."),
    "blocks": ("<title>T</title><h1>A</h1>B<ul><li>C<li>D</ul>E", "T\n\nA\n\nB\n\nC\n\nD\n\nE"),
    "line breaks": ("A<br>\nB<br> <br>C", "A\nB\n\nC"),
    "cells": ("<table><tr><th>A<td><p>B</p><td><td>C<tr><td>D</table>E", "A\tB\tC\n\nD\n\nE"),
    "nested table": ("<table><td>A<td><table><td>B<td>C</table></table>", "A\n\nB\tC"),
    "code": ("<style>p{font:Georgia}</style><script>B</script><!--C-->A<template>D", "A"),
    "hidden": ("A<p hidden>B<p style='DISPLAY: none'>C<p style='visibility:hidden'>D", "A"),
    "style sheet": ("<style>/*{*/.x, #y {display:none}</style>A<p class=x>B<p id=y>C", "A"),
    "shown by a rule": (
        "<style>.x.on{display:block} .x{display:none}</style><p class='x on'>A<p class=x>B", "A",
    ),
    "conditional rule": ("<style>@media print{p{display:none}}</style><p>A", "A"),
    "pseudo-element": ("<style>p::after{display:none} p:before{display:none}</style><p>A", "A"),
    "unknown selector": ("<style>p:-x-y(( {display:none}</style><p>A", "A"),
    "body hidden until loaded": ("<body style='display:none'>A", "A"),
    "block span": ("<span style='display:block'>A</span><span>B</span>", "A\n\nB"),
    "preformatted": ("<pre>A\n\tB\tC\n\nD</pre>", "A\nB\tC\n\nD"),
    "ruby": ("<ruby>東<rp>(<rt>とう<rp>)</rp></ruby>京", "東京"),
    "soft hyphen": ("Mar&shy;seille<wbr>s", "Marseilles"),
    "icon": ("A <svg><title>Icon</title></svg><img alt=Logo src=x> B", "A B"),
    "options": ("<select><option>Rome<option>Oslo</select>", "Rome\n\nOslo"),
    "entity declaration": ('<!DOCTYPE html [<!ENTITY x "Rome"]><p>&x;', "&x;"),
    "deep nesting": ("<span>" * 5000 + "A", "A"),
    "empty": ("", ""),
}  # fmt: skip
MARKDOWN_CASES = {
    "inline": ("**Ann Lee** of [Leeds](https://example.com) &amp; `x`", "Ann Lee of Leeds & x"),
    "blocks": ("# A\nB\nC\n- D\n  - E\n\n> F\n\n1. G", "A\n\nB\nC\n\nD\n\nE\n\nF\n\nG"),
    "table": ("| A | B |\n|---|---|\n| C | D |", "A\tB\n\nC\tD"),
    "yaml": ("---\r\n# note\r\nauthor: Ann Lee\r\n---\r\nA", "A"),
    "toml": ('+++\nauthor = "Ann Lee"\n+++\nA', "A"),
    "thematic breaks": ("---\n\nAnn Lee wrote: no.\n\n---\nB", "Ann Lee wrote: no.\n\nB"),
    "footnotes": ("Ann Lee[^1] left.\n\n[^1]: Rome\n\n[^2]: Oslo", "Ann Lee left.\n\nRome\n\nOslo"),
    "tasks": ("- [x] A\n- [ ] B", "A\n\nB"),
    "html": ("A<br>B <!-- C -->\n\n<script>D</script>\n\n![E](e.png)", "A\nB"),
    "code block": ("```python\nA\nB\n```", "A\nB"),
    "reference link": ("[Rome][1]\n\n[1]: https://example.com", "Rome"),
    "nested list": ("".join(f"{'  ' * i}- A\n" for i in range(30)), "\n\n".join("A" * 30)),
}


@pytest.mark.parametrize(("markup", "expected"), HTML_CASES.values(), ids=HTML_CASES)
def test_html_text(markup, expected):
    assert extract_html_text(markup) == expected


@pytest.mark.parametrize(("markup", "expected"), MARKDOWN_CASES.values(), ids=MARKDOWN_CASES)
def test_markdown_text(markup, expected):
    assert extract_markdown_text(markup) == expected
