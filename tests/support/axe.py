"""Checking a page with axe-core, which is fetched from npm on first use."""

import os
import subprocess

from sandbox.layout import CACHE
from sandbox.process import locked

VERSION = "4.14.1"
WCAG = ["wcag2a", "wcag2aa", "wcag21a", "wcag21aa", "wcag22aa"]
ALL_RULES = [*WCAG, "best-practice"]
LAPTOP, PHONE = {"width": 1280, "height": 800}, {"width": 360, "height": 700}
LOOKS = [("light", PHONE), ("dark", PHONE), ("dark", LAPTOP), ("light", LAPTOP)]

_CHECK = """async ([theme, tags]) => {
    document.documentElement.dataset.bsTheme = theme;
    const { violations } = await axe.run({ runOnly: tags, resultTypes: ["violations"] });
    const found = violations.flatMap(({ id, nodes }) =>
        nodes.map((node) => `${id} at ${node.target}: ${node.failureSummary}`));
    const boxes = [...document.querySelectorAll(innerWidth < 500 ? "html, .table-responsive" : "html")];
    const wide = boxes.filter((box) => box.scrollWidth > box.clientWidth + 1);
    return [...found, ...wide.map((box) => `${box.closest("[id]")?.id ?? "the page"} scrolls sideways`)];
}"""


def axe_source(tools):
    folder = CACHE / f"axe-core-{VERSION}"
    script, node = folder / "node_modules/axe-core/axe.min.js", tools.servers / "bin"
    with locked(CACHE / "axe-core.lock"):
        if not script.exists():
            install = (
                node / "npm",
                "install",
                "--ignore-scripts",
                f"--prefix={folder}",
                f"axe-core@{VERSION}",
            )
            subprocess.run(install, env=os.environ | {"PATH": f"{node}:{os.environ['PATH']}"}, check=True)
    return script.read_text()


def faults_of(page, source, tags=ALL_RULES):
    """What axe-core finds in both themes on a phone and a laptop, and what scrolls sideways."""
    if not page.evaluate("'axe' in window"):
        page.evaluate(f"(define) => {{ {source} }}")  # which keeps it from the hub's RequireJS
        page.add_style_tag(content="* { transition: none !important; }")  # so a new theme is whole at once
    found = {}
    for theme, size in LOOKS:
        page.set_viewport_size(size)
        for fault in page.evaluate(_CHECK, [theme, tags]):
            found.setdefault(" ".join(fault.split()), f"{theme}, {size['width']} wide")
    return [f"{look}: {fault}" for fault, look in found.items()]
