"""The visible text of an HTML page. No script is run, and no resource is fetched."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING

from polyspan.core.errors import DataError
from polyspan.formats.readers.blocks import Boundary, TextBuilder

if TYPE_CHECKING:
    from selectolax.lexbor import LexborHTMLParser, LexborNode

MAX_HTML_DEPTH = 5000
MAX_FORMATTING_TAGS = 50

# The default styles of the HTML Standard, section 15 ("Rendering"). `rt` is a pronunciation
# that is displayed above a word, and would split the word if it were inline.
_HIDDEN_TAGS = frozenset(
    """area audio base canvas datalist desc iframe link meta metadata noembed noframes noscript
    param rp rt script style template video annotation annotation-xml""".split()  # noqa: SIM905
)
_BLOCK_TAGS = """address article aside blockquote body button caption center dd details dialog dir
    div dl dt fieldset figcaption figure footer form h1 h2 h3 h4 h5 h6 header hgroup hr legend li
    listing main menu nav ol optgroup option p plaintext pre search section select summary text
    textarea title ul xmp""".split()  # noqa: SIM905
_TAG_BOUNDARIES = {
    **dict.fromkeys(_BLOCK_TAGS, Boundary.BLOCK),
    **dict.fromkeys(("table", "tr"), Boundary.ROW),
    **dict.fromkeys(("td", "th"), Boundary.CELL),
    **dict.fromkeys(("img", "input"), Boundary.SPACE),
}
_DISPLAY_BOUNDARIES = {
    **dict.fromkeys(("block", "flex", "grid", "list-item", "table"), Boundary.BLOCK),
    "table-row": Boundary.ROW,
    "table-cell": Boundary.CELL,
}
_PREFORMATTED_TAGS = frozenset({"listing", "plaintext", "pre", "textarea", "xmp"})
_TAG = re.compile(r"<(/?)([a-zA-Z][\w:-]*+)[^<>]*+(?<!/)>")
# Elements that have no end tag, or that the next element of their kind closes.
_IMPLICITLY_CLOSED_TAGS = frozenset(
    """a area base br col colgroup dd dt embed hr img input li link meta optgroup option p param rp
    rt source tbody td tfoot th thead tr track wbr""".split()  # noqa: SIM905
)
_FORMATTING_TAGS = frozenset(
    {"b", "big", "code", "em", "font", "i", "s", "small", "strike", "strong", "tt", "u"}
)
_DECLARATION = re.compile(r"(?<![\w-])(display|visibility|white-space)\s*:\s*([\w-]+)")
_CSS_COMMENT = re.compile(r"/\*.*?(?:\*/|\Z)|<!--|-->", re.DOTALL)
_CHARSET_DECLARATION = re.compile(
    rb"""<(?:meta\s[^<>]*?charset|\?xml\s[^<>]*?encoding)\s*=\s*["']?([\w:.-]+)""", re.IGNORECASE
)
_MAX_CSS_RULES = 500  # each rule is matched against the whole tree

type _Style = dict[str, str]  # from a CSS property to its value


def is_html(head_text: str) -> bool:
    """Return whether `head_text`, the first characters of a file, opens an HTML document."""
    prologue = r"(?:\s|<\?xml[^>]*>|<!--.*?-->)*+"
    return bool(re.match(rf"(?is){prologue}<(?:!doctype\s+html|html)[\s>]", head_text))


def find_codec(charset: str) -> str | None:
    """Return the codec that browsers use for the label `charset`, or None if it is unknown."""
    import webencodings

    encoding = webencodings.lookup(charset)
    return str(encoding.codec_info.name) if encoding else None


def find_declared_codec(head: bytes) -> str | None:
    """Return the codec that `head`, the first bytes of an HTML file, declares, if any."""
    match = _CHARSET_DECLARATION.search(head[:65_536])
    codec = find_codec(match[1].decode()) if match else None
    # A declaration that is legible as ASCII is not in UTF-16.
    return None if codec and codec.startswith("utf-16") else codec


def extract_html_text(markup: str) -> str:
    """Return the title and the visible text of the HTML document `markup`."""
    from selectolax.lexbor import LexborHTMLParser

    _validate_nesting(markup)
    tree = LexborHTMLParser(markup)
    styles = _match_style_sheets(tree)
    builder = TextBuilder()
    # Nodes with their inherited `white-space`, and the boundaries that close open elements.
    stack: list[tuple[LexborNode, bool] | Boundary] = [(tree.root, False)] if tree.root else []
    while stack:
        entry = stack.pop()
        if isinstance(entry, Boundary):
            builder.add_boundary(entry)
            continue
        node, is_preformatted = entry
        if (sibling := node.next) is not None:
            stack.append((sibling, is_preformatted))
        if node.is_text_node:
            add_text = builder.add_preformatted if is_preformatted else builder.add_text
            add_text(node.text_content or "")
        elif node.is_element_node:
            tag, attributes = node.tag or "", node.attributes
            style = styles.get(node.mem_id, {}) | _parse_style(attributes.get("style") or "")
            if _is_hidden(node, attributes, style):
                continue
            if tag == "br":
                builder.add_line_break()
            boundary = _TAG_BOUNDARIES.get(tag) or _DISPLAY_BOUNDARIES.get(
                style.get("display", ""), Boundary.NONE
            )
            builder.add_boundary(boundary)
            stack.append(boundary)
            if "white-space" in style:
                is_preformatted = style["white-space"].startswith(("pre", "break-spaces"))
            if (child := node.first_child) is not None:
                stack.append((child, is_preformatted or tag in _PREFORMATTED_TAGS))
    return builder.get_text()


def _validate_nesting(markup: str) -> None:
    """Raise DataError if `markup` has too many nested elements or unclosed formatting tags.

    HTML parsing would take quadratic time or memory. It searches the open elements at each tag, and
    copies each distinct unclosed formatting element into every later paragraph.
    """
    open_tags: defaultdict[str, list[str]] = defaultdict(list)
    formatting_tags: Counter[str] = Counter()
    depth = 0
    for match in _TAG.finditer(markup):
        name = match[2].lower()
        if name in _IMPLICITLY_CLOSED_TAGS:
            continue
        if not match[1]:
            depth += 1
            open_tags[name].append(match[0])
            if name in _FORMATTING_TAGS:
                formatting_tags[match[0]] += 1
        elif open_tags[name]:
            depth -= 1
            if name in _FORMATTING_TAGS:
                formatting_tags -= Counter([open_tags[name][-1]])
            open_tags[name].pop()
        if depth > MAX_HTML_DEPTH or len(formatting_tags) > MAX_FORMATTING_TAGS:
            raise DataError(
                f"the markup has too many unclosed tags: the limit is {MAX_HTML_DEPTH:,}, or "
                f"{MAX_FORMATTING_TAGS} distinct formatting tags. Open it in a browser and save it "
                "as a complete page."
            )


def _is_hidden(node: LexborNode, attributes: dict[str, str | None], style: _Style) -> bool:
    """Return whether a browser hides the element `node`, by its tag, `attributes` or `style`."""
    if node.tag in ("html", "body"):  # hidden only until a script has loaded
        return False
    return (
        node.tag in _HIDDEN_TAGS
        or (node.tag == "title" and node.parent is not None and node.parent.tag == "svg")
        or (node.tag == "dialog" and "open" not in attributes)
        or ("hidden" in attributes and attributes["hidden"] != "until-found")
        or _is_hiding_style(style)
    )


def _parse_style(declarations: str) -> _Style:
    """Return the `display`, `visibility` and `white-space` values in the CSS `declarations`."""
    return dict(_DECLARATION.findall(declarations.lower())) if declarations else {}


def _match_style_sheets(tree: LexborHTMLParser) -> dict[int, _Style]:
    """Return the style that the `<style>` elements of `tree` give to each node, by `mem_id`.

    Specificity is not computed: an element is hidden only if no rule shows it.
    """
    from selectolax.lexbor import SelectolaxError

    rules = [
        rule
        for sheet in tree.css("style")
        if (sheet.attributes.get("media") or "all").lower() in ("all", "screen")
        for rule in _parse_rules(sheet.text())
    ]
    styles: dict[int, _Style] = {}
    rules.sort(key=lambda rule: not _is_hiding_style(rule[1]))
    for selector, style in rules[-_MAX_CSS_RULES:]:
        with suppress(SelectolaxError):  # browsers also ignore a rule with an unknown selector
            for node in tree.css(selector):
                styles.setdefault(node.mem_id, {}).update(style)
    return styles


def _is_hiding_style(style: _Style) -> bool:
    """Return whether `style` has `display: none`, or `visibility: hidden` or `collapse`."""
    return style.get("display") == "none" or style.get("visibility") in ("hidden", "collapse")


def _parse_rules(sheet: str) -> Iterator[tuple[str, _Style]]:
    """Yield (selector, style) for each CSS rule that sets display, visibility or white-space.

    Rules of `sheet` for pseudo-elements are skipped, as are nested rules, as in `@media`, that hide
    text.
    """
    preludes: list[str] = []
    text = ""
    for token in re.split(r"([{}])", _CSS_COMMENT.sub("", sheet)):
        if token == "{":
            preludes.append(text.rpartition(";")[2].strip())
        elif token == "}" and preludes:
            selector, style = preludes.pop(), _parse_style(text)
            if style and "::" not in selector and not (preludes and _is_hiding_style(style)):
                yield selector, style
        text = token
