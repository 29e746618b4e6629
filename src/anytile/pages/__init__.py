"""Private. Shows profiles, findings and explanations as pages of HTML that need no network.

Each function gives the text of a whole page. `embedded` puts one inside another.
"""

from anytile.pages.rendering import (
    embedded,
    render,
    render_explained,
    render_lines,
    render_pictures,
)
