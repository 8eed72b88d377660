"""Users' text for a notebook."""

import html

from jaxfeed.errors import printable


def escaped(text: object) -> str:
    """HTML that shows the text. A "$" is set apart, or a notebook would start a formula there."""
    return html.escape(printable(str(text))).replace("$", "<span>$</span>")
