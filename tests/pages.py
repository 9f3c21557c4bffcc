"""Read the examples in the docs."""

import itertools
import re

import docutils.core
from docutils import nodes


def parse(page):
    settings = {"halt_level": 2, "syntax_highlight": "none"}
    return docutils.core.publish_doctree(page.read_text("utf-8"), settings_overrides=settings)


def blocks(page):
    found = parse(page).findall(nodes.literal_block)
    return [(block["classes"][-1], block.astext() + "\n", block.parent) for block in found]


def scripts(page):
    """Each Python block that is followed by its output, with the title of its section."""
    listed = blocks(page)
    for (language, source, section), (after, output, _) in itertools.pairwise(listed):
        if (language, after) == ("python", "text"):
            yield section[0].astext(), source, output


def write_files(page, folder):
    """Each block that starts with a comment which names its file."""
    for _, source, _ in blocks(page):
        if name := re.match(r"# (\w+\.py)\n", source):
            (folder / name[1]).write_text(source)
