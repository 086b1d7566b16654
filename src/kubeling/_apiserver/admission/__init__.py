"""Admission: the plugins that may change or refuse a write once it is authorised and decoded."""
