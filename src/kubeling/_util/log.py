"""The one logger that all of Kubeling writes to."""

import logging

log = logging.getLogger("kubeling")
