"""Everything that the manual refers to exists: links, anchors, flags and the public API."""

import dataclasses
import inspect
import re
from annotationlib import Format
from pathlib import Path

import pytest
import typer.main
from markdown_it import MarkdownIt

import polyspan
from polyspan.api.evaluation import Comparison
from polyspan.cli.main import app
from polyspan.formats.table import INPUT_FORMAT_NAMES, OUTPUT_FORMAT_NAMES
from polyspan.inference.extractor import Extractor
from polyspan.jobs.corpus_job import Summary
from polyspan.jobs.dictionary_sweep import SweepPoint
from polyspan.scoring.counts import MatchCounts, TaskScores
from polyspan.scoring.seed_reports import SeedReports, SeedStatistics
from polyspan.scoring.significance import F1Difference
from polyspan.vectors.intrinsic_evaluation import IntrinsicScore
from polyspan.vectors.mapping.pipeline import MappingResult

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("src/**/README.md")])
FLAG = re.compile(r"(?<![\w-])--[a-z][a-z0-9-]*")
API_PAGE = (ROOT / "docs/api.md").read_text("utf-8")
CLI = typer.main.get_command(app)

for_each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def parse_tokens(page):
    """Return the block tokens of the Markdown file `page`, each followed by its inline tokens."""
    blocks = MarkdownIt().enable("table").parse(page.read_text("utf-8"))
    return [token for block in blocks for token in (block, *(block.children or ()))]


def find_anchors(page):
    """Return the anchors that GitHub generates for the headings of `page`."""
    tokens = parse_tokens(page)
    headings = (tokens[i + 1] for i, token in enumerate(tokens) if token.type == "heading_open")
    return {re.sub(r"[^\w -]", "", token.content.lower()).replace(" ", "-") for token in headings}


@for_each_page
def test_relative_links_and_anchors_resolve(page):
    broken_links = []
    for token in parse_tokens(page):
        link = token.attrs.get("href") or token.attrs.get("src")
        if link and not link.startswith(("http://", "https://")):
            path, _, anchor = link.partition("#")
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in find_anchors(target)):
                broken_links.append(link)
    assert broken_links == []


def test_readme_links_to_every_page():
    links = {token.attrs.get("href") for token in parse_tokens(ROOT / "README.md")}
    assert {page.relative_to(ROOT).as_posix() for page in PAGES} - links == {"README.md"}


def collect_flags(command):
    """Return the flags of `command` and of all its subcommands."""
    flags = {flag for option in command.params for flag in (*option.opts, *option.secondary_opts)}
    return flags.union(["--help"], *map(collect_flags, getattr(command, "commands", {}).values()))


def get_valid_flags(snippet, page):
    """Return the flags that the code `snippet` on `page` may use, or None for another program."""
    words = snippet.split()
    if words[0] in ("curl", "mypy", "neo4j-admin", "ray"):
        return None
    command = CLI
    for word in words[words.index("polyspan") + 1 :] if "polyspan" in words else words:
        if word not in getattr(command, "commands", {}):
            break
        command = command.commands[word]
    if command is CLI and (words[0] == "python" or "benchmarks" in page.name):
        scripts = [*ROOT.glob("benchmarks/**/*.py"), *ROOT.glob("recipes/*.py")]
        sources = "".join(script.read_text("utf-8") for script in scripts)
        return collect_flags(CLI) | set(re.findall(r'"(--[a-z0-9-]+)"', sources))
    return collect_flags(command)


@for_each_page
def test_documented_flags_exist(page):
    unknown_flags = []
    for token in parse_tokens(page):
        if token.type == "code_inline" or token.info == "sh":
            for snippet in filter(FLAG.search, token.content.splitlines()):
                if (valid_flags := get_valid_flags(snippet, page)) is not None:
                    code = snippet.partition(" #")[0]
                    unknown_flags += sorted(set(FLAG.findall(code)) - valid_flags)
    assert unknown_flags == []


def test_every_format_is_in_a_table():
    pages = (ROOT / f"docs/{name}.md" for name in ("formats", "documents", "annotations"))
    first_cells = re.findall(r"(?m)^\|[^|]*", "".join(page.read_text("utf-8") for page in pages))
    documented_names = set(re.findall("`(.+?)`", "".join(first_cells)))
    assert {*INPUT_FORMAT_NAMES, *OUTPUT_FORMAT_NAMES} - documented_names == set()


def get_api_entry(name):
    """Return the section or the table row of the API reference that describes `name`."""
    section = re.search(rf"(?ms)^### {name}$.*?^#", API_PAGE)
    match = section or re.search(rf"(?m)^\| `{name}` \|.*", API_PAGE)
    assert match, f"docs/api.md has no heading or table row for {name}."
    return match[0]


def assert_signature_is_documented(function, name, entry):
    """Assert that `entry` shows `name(...)` with the parameters and defaults of `function`.

    The entry may abbreviate a default that is an object, such as a callback, as `...`.
    """
    match = re.search(rf"`({name}\(.*?\))`", entry)
    assert match, f"docs/api.md has no signature for {name}."
    namespace = {}
    exec(f"def {match[1]}: pass", namespace)
    documented = inspect.signature(namespace[name]).parameters.values()
    actual = inspect.signature(function, annotation_format=Format.STRING).parameters.values()
    literal_types = (type(None), int, float, str, tuple, type)
    assert [(item.name, item.kind, item.default) for item in documented] == [
        (item.name, item.kind, item.default if isinstance(item.default, literal_types) else ...)
        for item in actual
        if item.name != "self"
    ]


def assert_fields_are_documented(record_type, entry, internal_names=()):
    """Assert that `entry` names each field of `record_type`, except `internal_names`."""
    field_names = set(inspect.signature(record_type, annotation_format=Format.STRING).parameters)
    assert field_names - set(internal_names) - set(re.findall(r"`(\w+)`", entry)) == set()


@pytest.mark.parametrize("name", polyspan.__all__)
def test_api_reference_covers_public_name(name):
    value, entry = getattr(polyspan, name), get_api_entry(name)
    if inspect.isfunction(value):
        assert_signature_is_documented(value, name, entry)
    elif value is polyspan.Report:  # the other fields configure the counting
        internal_names = ("labels", "symmetric", "find_sentences", "outcomes")
        assert_fields_are_documented(value, entry, internal_names)
    elif dataclasses.is_dataclass(value):
        assert_fields_are_documented(value, entry)


@pytest.mark.parametrize(
    ("owner", "method_name"),
    [(Extractor, name) for name in ("__call__", "pipe", "configure", "warm_up")]
    + [(polyspan.Progress, "note"), (polyspan.Progress, "advance"), (polyspan.Document, "triples")],
)
def test_api_reference_covers_method(owner, method_name):
    shown_name = "extractor" if method_name == "__call__" else method_name
    entry = get_api_entry(owner.__name__)
    assert_signature_is_documented(getattr(owner, method_name), shown_name, entry)


@pytest.mark.parametrize(
    "result_type",
    [
        *(Summary, TaskScores, MatchCounts, Comparison, F1Difference, SeedReports),
        *(SeedStatistics, MappingResult, IntrinsicScore, SweepPoint),
    ],
)
def test_api_reference_covers_result_type(result_type):
    assert_fields_are_documented(result_type, get_api_entry(result_type.__name__))
