"""A feed keeps the layout that the first release read it by, unless that is now known to give wrong rows."""

from collections.abc import Iterator
from dataclasses import replace

from resources.core.times import DAY, MILLISECOND
from resources.readers.formats.cells import ParseError
from resources.readers.matching.headerless import match_positions
from resources.readers.matching.layout_match import LayoutMatch, Sample


def refuse_misreading(sample: Sample, kept: LayoutMatch) -> None:
    """Reading on would add wrong rows, and reading rightly would mix two meanings in one feed."""
    if kept.header or kept.layout.name not in sample.request.inherited.get("layout", ()):
        return
    afresh = replace(sample, request=replace(sample.request, inherited={}, guess=True))
    try:
        right = match_positions(afresh, kept.first)
    except ParseError:  # it is no surer now than it was then
        return
    if right and right.layout.once_read_as == kept.layout.name and (harms := [*_harms(sample, kept, right)]):
        unless = f' If it is not, set layout = "{kept.layout.name}".' if right.guessed else ""
        raise ParseError(
            f"it is in the layout {right.layout.name}, which the first release misread, so the feed's stored "
            f"{' and '.join(harms)}. Remove them with `marketdata drop`, take the feed out of the settings, "
            f"and `add` its files again.{unless}"
        )


def _harms(sample: Sample, kept: LayoutMatch, right: LayoutMatch) -> Iterator[str]:
    if scale := right.defaults.price_scale:
        yield f"prices are {1 / float(scale):,.0f} times too large"
    if kept.fields.get("volume") != right.fields.get("volume"):
        yield "volumes count contracts"
    time = sample.head[kept.first].cells[0]
    zoneless = sample.request.step == DAY and not sample.request.options.timezone
    if zoneless and time.isdecimal() and int(time) * MILLISECOND % DAY:
        yield "bars are dated a day early"
