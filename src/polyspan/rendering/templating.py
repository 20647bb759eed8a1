"""The Jinja environment that renders the files in `templates/`."""

from functools import cache
from typing import TYPE_CHECKING

from polyspan.rendering.terminal import escape_control_characters
from polyspan.text.words import replace_lone_surrogates

if TYPE_CHECKING:
    from jinja2 import Environment


def render_template(template_name: str, **variables: object) -> str:
    """Render the template `template_name` with `variables`, whose strings are HTML-escaped.

    Control characters and lone surrogates become U+FFFD, so the result is valid UTF-8 and is safe
    to print in a terminal.
    """
    html = _create_environment().get_template(template_name).render(variables)
    return escape_control_characters(replace_lone_surrogates(html))


@cache
def _create_environment() -> Environment:
    """Return the cached Jinja environment for this package's templates, with autoescaping."""
    import jinja2  # imported late, so that commands without HTML output start faster

    return jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        auto_reload=False,
    )
