"""Regular expressions in RE2's dialect, as Go reads them."""
