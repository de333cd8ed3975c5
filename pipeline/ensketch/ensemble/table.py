"""Objects that show themselves as a short table, in a terminal and in a notebook."""

from collections.abc import Sequence
from html import escape


class Tabular:
    def rows(self) -> list[tuple[str, str]]:
        raise NotImplementedError

    def __repr__(self) -> str:
        rows = self.rows()
        width = max(len(label) for label, _ in rows)
        return "\n".join(
            [type(self).__name__, *(f"  {label:{width}}  {text}" for label, text in rows)]
        )

    def _repr_html_(self) -> str:
        left = 'style="text-align: left"'
        cells = (
            f"<tr><th {left}>{escape(a)}</th><td {left}>{escape(b)}</td></tr>"
            for a, b in self.rows()
        )
        caption = f"<caption {left}><b>{type(self).__name__}</b></caption>"
        untypeset = 'class="tex2jax_ignore mathjax_ignore"'  # a $ in a name is no formula
        return f"<table {untypeset}>{caption}{''.join(cells)}</table>"


def abridged(items: Sequence[str], most: int = 4) -> str:
    return ", ".join(items if len(items) <= most else [*items[: most - 1], "…", items[-1]])
