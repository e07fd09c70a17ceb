"""What can go wrong in reading history, and in making or playing a plan."""

from resources.core.errors import MarketdataError, UsageError


class CursorError(UsageError):
    """A page cursor was altered, or belongs to another query."""


class HistoryRemovedError(MarketdataError):
    """Rows that were there at the time asked for have since been pruned or dropped."""

    exit_status = 1


class IncompleteDataWarning(UserWarning):
    """What was read has gaps for which a plan would be refused."""


class PlanError(MarketdataError):
    """A plan could not be made or read."""


class PlanTooLargeError(PlanError):
    """The range holds more than `max_records`."""


class IncompletePlanError(PlanError):
    """The range has gaps, and they were not allowed."""

    exit_status = 1


class DamagedPlanError(PlanError):
    """A plan's files are not as they were published."""

    exit_status = 1


class NewerPlanError(PlanError):
    """A plan was written by a later release, in a format that this one does not know."""

    exit_status = 1


class ClockError(UsageError):
    """The clock was given a time that is not UTC, or is earlier than its own."""


class SessionError(UsageError):
    """A session was run twice, or with a consumer that it cannot call."""


class ExportError(UsageError):
    """A plan cannot be written in that format, or in that folder."""


class ExportWarning(UserWarning):
    """An export left something out, changed it or made it up."""
