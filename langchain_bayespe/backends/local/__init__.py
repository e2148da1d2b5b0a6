"""A transformers model in this process.

A request becomes a `Query` (`encoder`, `spellings`), waits with the others (`batcher`), and is answered
by the forward passes (`engine`) that suit the architecture: `packed`, `seq2seq` or `plain`.
"""

from langchain_bayespe.backends.local.backend import Transformers

__all__ = ["Transformers"]
