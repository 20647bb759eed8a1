"""The text of Markdown as it is rendered: CommonMark with tables, task lists and footnotes."""

import re

from polyspan.formats.readers.html import extract_html_text

# YAML or TOML. It starts with a key, which a paragraph between two thematic breaks does not.
_FRONT_MATTER = re.compile(
    r"""\A(---|\+\+\+)[ \t]*\n
    (?=(?:[ \t]*(?:\#.*)?\n)*+(?:["']?[\w-]+["']?[ \t]*[:=]|\[\w+\]\n))
    (?:.*\n)*?(?:\1|\.\.\.)[ \t]*$""",
    re.MULTILINE | re.VERBOSE,
)


def extract_markdown_text(markup: str) -> str:
    """Return the text of the Markdown document `markup`, without its front matter."""
    from markdown_it import MarkdownIt
    from mdit_py_plugins.footnote import footnote_plugin
    from mdit_py_plugins.tasklists import tasklists_plugin

    parser = MarkdownIt("js-default", {"html": True, "breaks": True})
    parser.use(tasklists_plugin).use(footnote_plugin, inline=False, move_to_end=False)
    parser.add_render_rule("footnote_ref", lambda *_: "")
    for rule_name in ("footnote_reference_open", "footnote_reference_close"):
        parser.add_render_rule(rule_name, lambda *_: "")
    markup = _FRONT_MATTER.sub("", re.sub(r"\r\n?", "\n", markup))
    return extract_html_text(f"<body>{parser.render(markup)}")
