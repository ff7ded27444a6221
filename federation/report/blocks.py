"""What a part of the report is made of. Every string is plain text; the page escapes it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from federation.report.canvas import WIDTH, Canvas


@dataclass(frozen=True)
class Heading:
    text: str


@dataclass(frozen=True)
class Text:
    text: str


@dataclass(frozen=True)
class Sheet:
    """Unformatted values, saved as tables/NAME.csv. None is an empty cell."""

    name: str
    header: Sequence[str]
    rows: Iterable[Sequence[str | float | None]]


class Indented(str):
    """A row's label that belongs under the row above."""


@dataclass(frozen=True)
class Table:
    """Formatted cells. The page shows the first `limit` rows, and the CSV file all of them."""

    name: str
    caption: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    note: str = ""
    words: Sequence[int] = (0,)
    """The columns that hold words. The others hold figures, which are aligned right and kept whole."""
    limit: int = 100
    sheet: Sheet | None = None
    """Saved in place of the formatted cells."""


@dataclass(frozen=True)
class Figure:
    name: str
    caption: str
    draw: Callable[[Canvas], None]
    """Fills an empty canvas of any width."""
    note: str = ""
    sheet: Sheet | None = None
    """The plotted values."""

    def drawn(self, width: float = WIDTH) -> Canvas:
        canvas = Canvas(width)
        self.draw(canvas)
        return canvas


Block = Heading | Text | Table | Figure


@dataclass(frozen=True)
class Answer:
    """What an analysis found, in plain words, for the top of the report."""

    headline: str
    details: Sequence[str] = ()
    """The first holds the key numbers, and stands with the headline on the first screen."""
    figure: Figure | None = None
    """The analysis's main figure, which stands beside the answer."""


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[Block]
    methods: Mapping[str, str] = field(default_factory=dict)
    """Paragraphs by heading, from the settings that the round used. One that analyses share stands once."""
    released: str = ""
    """What the analysis takes from each site."""
    answer: Answer | None = None
    caveats: Sequence[str] = ()
    """What a reader must know before trusting the answer. They stand right below it."""
    model: Sequence[Block] = ()
    """The consortium's model in full, which ends the section and stands in the model card too."""
