from . import example as example
from . import framing as framing
