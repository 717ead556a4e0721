"""Draws the idea in one picture: a line with a gap, the tree that reads it, and each depth's guesses."""

import re
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.patches import FancyBboxPatch, Rectangle

from treeheap_jax.experiments.example import Example, ExampleCandidate, ExampleToken
from treeheap_jax.sentence.lines import END_MARK
from treeheap_jax.text.gaps import UNSPACED
from treeheap_jax.text.tokenizer import SPACE

from ..output import terminal
from ..output.tables import Table
from ..output.wording import counted
from ..plotting import fonts
from ..plotting.drawing import Drawing
from ..plotting.plots import Style, Tables

# Places are in inches, from the top left.
_WIDTH = 10.5
_TREE_LEFT, _TREE_RIGHT = 1.05, 7.5
_BARS_LEFT, _BARS_WIDTH = 8.85, 1.1
_FIRST_ROW, _ROW = 2.05, 0.98
_BOX = 0.34
_CANDIDATE = 0.17
_MOST_ROWS = 7
_LONGEST_NAME = 20  # In characters.
_UNREAD_LEAVES = 1.6  # Together they are about this many times as wide as a leaf that is read.

_BLUE, _ORANGE, _GREY = "#1f62a5", "#c8500a", "#666666"
_READ = {"facecolor": "#dcebfa", "edgecolor": _BLUE}
_UNREAD = {"facecolor": "#f4f4f4", "edgecolor": "#cccccc"}
_GAP = {"facecolor": "#fdeedf", "edgecolor": _ORANGE, "linestyle": "--"}
_READ_EDGE: Style = {"color": _BLUE, "linewidth": 1.6, "zorder": 2}
_UNREAD_EDGE: Style = {"color": "#c8c8c8", "linewidth": 0.8, "marker": ".", "markevery": [1], "zorder": 1}


class _Span(NamedTuple):
    left: float
    right: float

    @property
    def middle(self) -> float:
        return (self.left + self.right) / 2


class _Picture:
    """What both kinds of tree share: the line on top, a row for each depth, and its candidates."""

    def __init__(self, tables: Tables, line: str, tree: str, foot: float) -> None:
        """Starts a picture with headings for the `line` and the `tree`, and `foot` inches below its rows."""
        self._candidates, tokens = tables["example"], tables["example_tokens"]
        self._marks_words = 3 * tokens.token.str.startswith(SPACE).sum() > len(tokens)
        self.tokens = tokens.assign(name=tokens.token.map(self.name).mask(tokens.is_hidden, "?"))
        depths = self._candidates.depth.unique()
        shown = depths[np.unique(np.linspace(0, len(depths) - 1, _MOST_ROWS).round().astype(int))]
        self.rows = {int(depth): _FIRST_ROW + _ROW * row for row, depth in enumerate(shown)}
        self.height = max(self.rows.values()) + _ROW / 2 + foot + 0.35
        self.figure = Figure((_WIDTH, self.height))
        self.axes = self.figure.add_axes((0, 0, 1, 1), xlim=(0, _WIDTH), ylim=(self.height, 0))
        self.axes.axis("off")
        self.text(0.15, 0.25, f"1. {line}", 11.5, weight="bold")
        self.text(0.15, 1.3, f"2. {tree}", 11.5, weight="bold")
        self.text(_TREE_RIGHT + 0.25, 1.3, "3. The guess at each level", 11.5, weight="bold")

    def name(self, token: str) -> str:
        """Returns a token without its mark for a space. A piece that continues a word gets a hyphen."""
        goes_on = self._marks_words and token.isalpha() and not UNSPACED.match(token)
        name = terminal.printable(f"-{token}" if goes_on else token.replace(SPACE, " ").strip() or "␣")
        return name if len(name) <= _LONGEST_NAME else f"{name[:_LONGEST_NAME]}…"

    def text(self, x: float, y: float, text: str, size: float = 10, va: str = "center", **style: Any) -> None:
        self.axes.text(x, y, text, fontsize=size, va=va, **style)

    def box(self, span: _Span, y: float, text: str, look: Style, size: float = 10, below: str = "") -> None:
        """Draws a labelled box. `below` is a second line, in small letters."""
        width, height = span.right - span.left - 0.04, _BOX + 0.16 * bool(below)
        shape: Style = {"boxstyle": "round,pad=0,rounding_size=0.04", "zorder": 3} | look
        self.axes.add_patch(FancyBboxPatch((span.left + 0.02, y - height / 2), width, height, **shape))
        style: Style = {"ha": "center", "zorder": 4, "color": _GREY if look is _UNREAD else look["edgecolor"]}
        self.text(span.middle, y - 0.09 * bool(below), fonts.shortened(text, size, width), size, **style)
        if below:
            style["color"] = _GREY
            self.text(span.middle, y + 0.12, fonts.shortened(below, 8.5, width), 8.5, **style)

    def side_by_side(self, names: list[str], within: _Span, size: float) -> tuple[list[_Span], float]:
        """Returns a place for each name, and the size of text at which all fit, if that is legible."""
        widths = np.array([max(fonts.inches(name, size), 0.12) + 0.14 for name in names])
        scale = (within.right - within.left) / widths.sum()
        edges = accumulate(widths * scale, initial=within.left)
        return [_Span(*pair) for pair in pairwise(edges)], float(np.clip(size * scale, 6.5, size))

    def line(self, tokens: pd.DataFrame) -> None:
        width = min(sum(fonts.inches(name, 12) + 0.24 for name in tokens.name), _WIDTH - 0.3)
        spans, size = self.side_by_side(tokens.name.tolist(), _Span(0.15, 0.15 + width), 12)
        for span, token in zip(spans, tokens.itertuples(), strict=True):
            look = _GAP if token.is_hidden else _READ if pd.notna(token.read_to) else _UNREAD
            self.box(span, 0.68, token.name, look, size)

    def row(self, depth: int, label: str) -> None:
        y, candidates = self.rows[depth], self._candidates[self._candidates.depth == depth]
        self.text(0.15, y, label, 9.5, color=_GREY)
        self.axes.plot([0.15, _WIDTH - 0.1], [y - _ROW / 2] * 2, color="#e8e8e8", linewidth=0.8, zorder=0)
        for place, guess in enumerate(candidates.itertuples()):
            at = y + _CANDIDATE * (place - (len(candidates) - 1) / 2)
            colour, fill = (_ORANGE, _ORANGE) if guess.is_hidden else (_GREY, "#b5b5b5")
            width = _BARS_WIDTH * guess.probability / self._candidates.probability.max()
            name = fonts.shortened(self.name(guess.token), 9.5, _BARS_LEFT - _TREE_RIGHT - 0.15)
            rank = f", rank {guess.rank:,}" if guess.rank > place + 1 and width < 0.5 * _BARS_WIDTH else ""
            self.text(_BARS_LEFT - 0.06, at, name, 9.5, ha="right", color=colour)
            self.axes.add_patch(Rectangle((_BARS_LEFT, at - 0.06), width, 0.12, facecolor=fill))
            self.text(_BARS_LEFT + width + 0.05, at, _percent(guess.probability) + rank, 8.5, color=colour)

    def finished(self, how: str, top1: float) -> Drawing:
        """Adds the footnote and the caption. `top1` is the share of dev gaps that the model gets right."""
        hidden = self._candidates[self._candidates.is_hidden]
        first, last, name = hidden.iloc[0], hidden.iloc[-1], self.name(hidden.token.iloc[0])
        among = counted(first.chosen_from, "held-out gap")
        foot = f"Orange is the hidden token, “{name}”. This is the best of {among}, and not a typical one."
        self.text(0.15, self.height - 0.2, foot, 9.5, color=_GREY)
        is_right = last["rank"] == 1
        rule = "Of those that the model gets right" if is_right else "None is guessed right. Of them all"
        names = {word for text in self.axes.texts for word in text.get_text().split()}
        has_piece = any(re.match(r"-\w", word) for word in names)
        marks = " A hyphen marks a later piece of a word." if has_piece else ""
        marks += " ␣ is a space." if "␣" in names else ""
        return Drawing(
            self.figure,
            f"{how} The hidden token, “{name}”, goes from {_percent(first.probability)} at the root to "
            f"{_percent(last.probability)} at the leaves. This gap was picked because it went best among "
            f"{among} that suit a picture. {rule}, it is the one whose probability "
            "grows by the largest factor. Over all dev gaps, the model's first choice is right "
            f"{_percent(top1)} of the time.{marks}",
        )


def tables_of(example: Example) -> dict[str, Table]:
    """Builds the tables from which the picture is drawn."""
    return {
        "example": Table.of(ExampleCandidate, example.candidates),
        "example_tokens": Table.of(ExampleToken, example.tokens),
    }


def can_draw(tables: Tables) -> bool:
    """Says whether the run has an example with numbers. Older runs, and failed ones, may not."""
    if not len(tables.get("example", ())):
        return False
    return tables["example"].probability.notna().all() and tables["example_tokens"].path.notna().any()


def of_context_tree(tables: Tables, top1: float) -> Drawing:
    line = "A token of a held-out line is hidden. The nearest common tokens are the clues"
    tree = "A tree sorts tokens into ever smaller groups. Only the clues' groups are used"
    picture = _Picture(tables, line, tree, foot=0.25)
    picture.line(picture.tokens)
    clues, rows = picture.tokens.dropna(subset="path"), picture.rows
    leaves, ends = _leaves(set(clues.path), max(rows)), {0: "the root:\n", max(rows): "the leaves:\n"}
    for above, depth in pairwise([0, *rows]):
        picture.row(depth, ends.get(depth, "") + counted(2**depth, "group"))
        for path in dict.fromkeys(leaf[:depth] for leaf in leaves):
            span, members = _span(leaves, path), clues[clues.path.str.startswith(path)]
            x, y = (_span(leaves, path[:above]).middle, span.middle), (rows[above], rows[depth])
            picture.axes.plot(x, y, **_READ_EDGE if len(members) else _UNREAD_EDGE)
            if len(members):
                _group(picture, span, depth, members)
    return picture.finished(
        "The idea, on one dev line. A tree sorts the common tokens into groups by the company that they "
        "keep. The model knows only which group each blue neighbour of the gap is in. At the root all tokens "
        "are one group, so it can only guess by frequency. Each level down splits every group in two, which "
        "tells it more, and the bars show its likeliest tokens. Of a deep tree or a long line, only a part "
        "is drawn.",
        top1,
    )


def _leaves(read: set[str], depth: int) -> dict[str, _Span]:
    """Places the leaves, by path. Those that are read get room for words. A deep tree shows no others."""
    every = (f"{leaf:0{depth}b}" for leaf in range(2**depth))
    paths = sorted(read if depth >= _MOST_ROWS else every)
    widths = np.array([1 if path in read else _UNREAD_LEAVES / len(paths) for path in paths])
    edges = accumulate(widths / widths.sum() * (_TREE_RIGHT - _TREE_LEFT), initial=_TREE_LEFT)
    return {path: _Span(*pair) for path, pair in zip(paths, pairwise(edges), strict=True)}


def _span(leaves: dict[str, _Span], path: str) -> _Span:
    below = [span for leaf, span in leaves.items() if leaf.startswith(path)]
    return _Span(below[0].left, below[-1].right)


def _group(picture: _Picture, span: _Span, depth: int, clues: pd.DataFrame) -> None:
    """Draws a node with its clues and the number of its other tokens. Under a leaf, it names a few."""
    y, names, room = picture.rows[depth], clues.name.unique().tolist(), span.right - span.left
    others = int(clues.sizes.iloc[0].split()[depth]) - clues.token.nunique()
    listed, more = "   ".join(names), f"and {others:,} more" if others else ""
    half = min(max(fonts.inches(listed, 10), fonts.inches(more, 8.5)) + 0.25, room) / 2
    picture.box(_Span(span.middle - half, span.middle + half), y, listed, _READ, below=more)
    alike = [picture.name(token) for token in clues.alike.iloc[0].split(" ") if token]
    if depth == max(picture.rows) and (alike := [name for name in alike if name not in names]):
        lines = "such as", fonts.shortened("   ".join(alike), 9, room - 0.1)
        picture.text(span.middle, y + 0.32, "\n".join(lines), 9, ha="center", va="top", color=_GREY)


def of_pyramid(tables: Tables, top1: float) -> Drawing:
    tree = "The line is folded into a tree. The gap reads the blue nodes, from the top down"
    picture = _Picture(tables, "A token of a held-out line is hidden", tree, foot=0)
    tokens, leaf_depth = picture.tokens, max(picture.rows)
    is_mark = tokens.token == END_MARK
    picture.line(tokens[~is_mark].assign(read_to=0))
    tokens = tokens.assign(name=tokens.name.mask(is_mark, "¶"))
    spans, size = picture.side_by_side(tokens.name.tolist(), _Span(_TREE_LEFT, _TREE_RIGHT), 10)
    leaves = dict(zip(tokens.path, spans, strict=True))
    for above, depth in pairwise([0, *picture.rows]):
        y, ends = picture.rows[depth], {0: "the root:\nwhole line", leaf_depth: "the leaves:\n1 token"}
        picture.row(depth, ends.get(depth, f"nodes of\n{2 ** (leaf_depth - depth)} tokens"))
        for path, members in tokens.groupby(tokens.path.str[:depth]):
            span, is_read = _span(leaves, path), (members.read_to.astype(float) >= depth).any()
            look = _GAP if members.is_hidden.any() else _READ if is_read else _UNREAD
            picture.box(span, y, " ".join(members.name), look, size)
            if depth:
                x = _span(leaves, path[:above]).middle, span.middle
                picture.axes.plot(x, [picture.rows[above] + _BOX / 2, y - _BOX / 2], color="#a0a0a0", lw=1)
    return picture.finished(
        "The idea, on one dev line. The model folds neighbouring tokens in pairs, and those pairs in pairs, "
        "up to one root. Each box is one vector, and ¶ marks the line's ends. The gap reads the blue boxes, "
        "never the orange ones that hold it, nor the grey ones out of its reach. The bars show its likeliest "
        "tokens when it reads down to that row and no further. The root's row gives token frequencies, for "
        "comparison. Of a long line, only the part around the gap is drawn.",
        top1,
    )


def _percent(probability: float) -> str:
    if probability < 1e-4:
        return "<0.01%"
    return f"{probability:.{2 if probability < 0.001 else 1}%}"
