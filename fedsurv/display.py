"""How a result shows itself in a terminal and in a notebook: as its report would."""

from collections.abc import Sequence
from html import escape
from typing import TYPE_CHECKING

from federation.errors import InputError
from federation.report.blocks import Figure, Section
from federation.report.lettering import left_to_right
from federation.study.problems import listed

if TYPE_CHECKING:
    import matplotlib.figure


class Displayed:
    sections: Sequence[Section]

    def __repr__(self) -> str:
        return "\n\n".join("\n".join(lines) for lines in self._findings()) or f"{type(self).__name__}()"

    def _repr_html_(self) -> str | None:
        from federation.report.drawing import draw
        from federation.report.render import inline

        # A notebook's MathJax would read a name with dollar signs as a formula.
        opening, parts = '<p class="tex2jax_ignore mathjax_ignore">', []
        for part in self.sections:
            if answer := part.answer:
                headline, rest = map(_html, (answer.headline, " ".join([*answer.details, *part.caveats])))
                parts.append(f"{opening}<b>{headline}</b><br>{rest}</p>")
                if figure := answer.figure:
                    source = inline(draw(figure.drawn(), "svg"))
                    parts.append(f'<img src="{source}" alt="{_html(figure.caption)}" style="max-width:100%">')
        return "".join(parts) or None

    def plot(self, name: str | None = None) -> "matplotlib.figure.Figure":
        """Draw one of the report's figures.

        Args:
            name: as its file in figures/ is named, without ".svg". By default, the first.

        Returns:
            A matplotlib figure, which a notebook shows and `savefig` writes.
        """
        from federation.report.drawing import as_figure

        main = [part.answer.figure for part in self.sections if part.answer]
        blocks = [*main, *(block for part in self.sections for block in part.blocks)]
        figures = {block.name: block for block in blocks if isinstance(block, Figure)}
        if (chosen := name or next(iter(figures), "")) not in figures:
            raise InputError(f"There is no such figure; there are {listed([*figures], 30) or 'none'}.")
        return as_figure(figures[chosen].drawn())

    def _findings(self) -> list[list[str]]:
        return [
            [part.answer.headline, *part.answer.details, *part.caveats]
            for part in self.sections
            if part.answer
        ]


def _html(text: str) -> str:
    return escape(left_to_right(text))
