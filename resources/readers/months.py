"""The months by the first three letters of their names, as files spell them."""

_MONTH_NAMES = (
    *("jan янв", "feb фев", "mar mär mrz мар", "apr апр", "may mai мая май", "jun июн"),
    *("jul июл", "aug авг", "sep сен", "oct okt окт", "nov ноя", "dec dez дек"),
)
MONTHS = {name: number for number, names in enumerate(_MONTH_NAMES, 1) for name in names.split()}
