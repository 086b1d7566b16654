"""The runtime whose containers really run, on crun."""
