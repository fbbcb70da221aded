"""The one path: admit, hold, check the limit, count, authorize, record, release or stop."""
