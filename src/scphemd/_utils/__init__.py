"""What every layer above the core shares: messages, checks of arguments and of memory, and docstring text."""
