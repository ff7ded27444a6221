"""How a result shows itself in a terminal and in a notebook: as its report would.

Saved models import this, so whatever draws is imported on first use.
"""

from collections.abc import Sequence
from html import escape
from typing import TYPE_CHECKING, Any

from federation.errors import InputError
from federation.models.fitted import FittedModel
from federation.study.problems import listed

if TYPE_CHECKING:
    import matplotlib.figure

    from federation.report.blocks import Answer, Figure, Section


class Displayed:
    sections: Sequence["Section"]

    def __repr__(self) -> str:
        findings = (
            "\n".join([part.answer.headline, *part.answer.details, *part.caveats])
            for part in self.sections
            if part.answer
        )
        return "\n\n".join(findings) or f"{type(self).__name__}()"

    def _repr_html_(self) -> str | None:
        return "".join(_as_html(part.answer, part.caveats) for part in self.sections if part.answer) or None

    def plot(self, name: str | None = None) -> "matplotlib.figure.Figure":
        """Draw one of the report's figures.

        Args:
            name: as its file in figures/ is named, without ".svg". By default, the first.

        Returns:
            A matplotlib figure, which a notebook shows and `savefig` writes.

        Examples:
            >>> import fedsurv
            >>> from sksurv.datasets import load_gbsg2
            >>> fedsurv.fit_curves({"north": load_gbsg2()}, by="horTh").plot().savefig("curves.pdf")
        """
        from federation.report.blocks import Figure

        main = [part.answer.figure for part in self.sections if part.answer]
        blocks = [*main, *(block for part in self.sections for block in part.blocks)]
        figures = {block.name: block for block in blocks if isinstance(block, Figure)}
        if (chosen := name or next(iter(figures), "")) not in figures:
            raise InputError(f"There is no such figure; there are {listed([*figures], 30) or 'none'}.")
        return _plotted(figures[chosen])


class DisplayedModel(FittedModel):
    def _described(self) -> "Answer":
        """What the model is, with a figure unless it uses no feature."""
        raise NotImplementedError

    def _repr_html_(self) -> str:
        from federation.report.models import use_of

        answer = self._described()
        return _as_html(answer, [*use_of(self), *([answer.figure.note] if answer.figure else ())])

    def plot(self, X: Any = None, entry: Any = None) -> "matplotlib.figure.Figure":
        """Draw a forest's importance or another model's ratios or, given patients, what it predicts for them.

        Args:
            X: a table of patients. Each gets a curve or, for a binary outcome, a bar.
            entry: as for `survival_at`.

        Returns:
            A matplotlib figure, which a notebook shows and `savefig` writes.

        Examples:
            >>> import fedsurv
            >>> from sksurv.datasets import load_gbsg2
            >>> X, y = load_gbsg2()
            >>> model = fedsurv.fit_cox({"north": (X, y)}, ["horTh", "pnodes"]).model_
            >>> model.plot().savefig("ratios.pdf")
            >>> model.plot(X[:3]).savefig("curves.pdf")
        """
        from federation.report.models import predictions_figure

        figure = self._described().figure if X is None else predictions_figure(self, X, entry)
        if figure is None:
            raise InputError("This model uses no feature; pass patients to draw the risk that it gives all.")
        return _plotted(figure)


def _plotted(figure: "Figure") -> "matplotlib.figure.Figure":
    from federation.report.drawing import as_figure

    return as_figure(figure.drawn())


def _as_html(answer: "Answer", more: Sequence[str]) -> str:
    from federation.report.drawing import draw
    from federation.report.render import inline

    headline, rest = map(_html, (answer.headline, " ".join([*answer.details, *more])))
    # A notebook's MathJax would read a name with dollar signs as a formula.
    markup = f'<p class="tex2jax_ignore mathjax_ignore"><b>{headline}</b><br>{rest}</p>'
    if figure := answer.figure:
        source = inline(draw(figure.drawn(), "svg"))
        markup += f'<img src="{source}" alt="{_html(figure.caption)}" style="max-width:100%">'
    return markup


def _html(text: str) -> str:
    from federation.report.lettering import left_to_right

    return escape(left_to_right(text))
