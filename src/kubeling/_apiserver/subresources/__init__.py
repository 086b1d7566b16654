"""The resources and subresources that have storage of their own. `table.py` lists them."""
