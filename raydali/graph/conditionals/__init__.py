"""`enable_conditionals=True`: Python's `if`, `and`, `or` and `not` on values that differ by sample.

`rewriting` turns a function's syntax into calls to `runtime`, which traces both sides of a condition, each in
its own scope, and `merging` joins what they leave behind. `functions` decides what is rewritten.
"""

from raydali.graph.conditionals.functions import convert as convert
from raydali.graph.conditionals.functions import do_not_convert as do_not_convert
from raydali.graph.conditionals.runtime import either as either
