"""The gateway, the authorize endpoint and the review page."""
