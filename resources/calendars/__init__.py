"""When markets trade: calendars, their days and hours, and the slots in which bars are expected."""
